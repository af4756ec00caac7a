"""DICOM files as a PACS exports them, with a made-up patient."""

import io

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

IDENTITY = {
    "PatientName": "Fakename^Notreal",
    "PatientID": "FAKE4711",
    "PatientBirthDate": "19010203",
    "AccessionNumber": "FAKEACC1",
}


def write_dicom(path, syntax, data, count, size=(320, 180), colours="RGB", **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID = uid.VideoEndoscopicImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.Columns, dataset.Rows = size
    dataset.NumberOfFrames, dataset.PhotometricInterpretation = count, colours
    dataset.SamplesPerPixel, dataset.PlanarConfiguration, dataset.PixelRepresentation = 3, 0, 0
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 8, 8, 7
    dataset.update(IDENTITY | tags)
    dataset.add_new("PixelData", "OB", data)
    dataset.save_as(path, enforce_file_format=True)
    return path


def video_dicom(path, clip, syntax=uid.MPEG4HP41, fragments=1, count=12, **tags):
    data = encapsulate([clip.read_bytes()], fragments, has_bot=False)
    return write_dicom(path, syntax, data, count, colours="YBR_PARTIAL_420", **tags)


def jpeg_dicom(path, pictures, fragments=1, colours="YBR_FULL_422", **tags):
    def jpeg(pixels):
        options = {"keep_rgb": True} if colours == "RGB" else {"subsampling": 1}
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95, **options)
        return file.getvalue()

    data = encapsulate([*map(jpeg, pictures)], fragments, has_bot=False)
    return write_dicom(path, uid.JPEGBaseline8Bit, data, len(pictures), colours=colours, **tags)


def plain_dicom(path, pictures, syntax=uid.ExplicitVRLittleEndian, colours="RGB", **tags):
    if colours == "YBR_FULL":
        pictures = [np.asarray(Image.fromarray(each).convert("YCbCr")) for each in pictures]
    pixels = np.stack(pictures)
    pixels = pixels.transpose(0, 3, 1, 2) if tags.get("PlanarConfiguration") else pixels
    return write_dicom(path, syntax, pixels.tobytes(), len(pictures), colours=colours, **tags)
