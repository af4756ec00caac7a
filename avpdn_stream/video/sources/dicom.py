"""DICOM files: video, runs of frames and single pictures.

Only the tags that describe the pixels and their times are read, so no other can reach an output.
pydicom is imported only once a file has turned out to be DICOM.
"""

import logging
import struct
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from threading import Event
from typing import Any, BinaryIO

import av
import cv2
import numpy as np

from avpdn_stream.core.boxes import Rect, check_frame_size
from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.files import fingerprint
from avpdn_stream.core.picture import Picture
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection, Settings
from avpdn_stream.video.decode import ffmpeg
from avpdn_stream.video.decode.streams import Span, Spliced
from avpdn_stream.video.pictures.av_frame import AvPicture
from avpdn_stream.video.pictures.layout import yuv_to_rgb
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.sources.base import Place, Source
from avpdn_stream.video.sources.file import PREVIEW_PICTURES, FileWatch, VideoFile

_PALETTE = [0x00281100 + group + colour for group in (0, 0x100, 0x120) for colour in (1, 2, 3)]
_TAGS = """SamplesPerPixel PhotometricInterpretation PlanarConfiguration NumberOfFrames Rows Columns
    PixelAspectRatio BitsAllocated BitsStored PixelRepresentation FrameTime FrameTimeVector CineRate
    RecommendedDisplayFrameRate""".split()  # noqa: SIM905
_PIXEL_DATA, _ITEM, _END_OF_ITEMS = (0x7FE0, 0x0010), (0xFFFE, 0xE000), (0xFFFE, 0xE0DD)
# Some systems leave out the preamble, and start with one of the first tags.
_FIRST_TAGS = (b"\2\0\0\0UL", b"\x08\0\0\0\4\0\0\0", b"\x08\0\5\0", b"\x08\0\x08\0")
_STARTS_OF_PICTURES = (b"\xff\xd8", b"\xff\x4f")  # These begin JPEG and JPEG 2000.
_WITHOUT_TIMESTAMPS = ("h264", "hevc", "mpegvideo")

log = logging.getLogger(__name__)


def starts_like_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM" or head.startswith(_FIRST_TAGS)


def is_dicom(path: Path) -> bool:
    """Goes by the first bytes, since a PACS gives its files any name. It never raises."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return starts_like_dicom(file.read(132))
    return False


class NoPicturesError(SourceError):
    """The DICOM file is a report, an index or the like."""


class Dicom:
    """A file's description of its pixels, and where in the file they lie."""

    def __init__(self, path: Path) -> None:
        from pydicom import dcmread, uid
        from pydicom.pixels import as_pixel_options

        self.path, self.cut_short, self.spans = path, False, list[Span]()
        try:
            with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
                wanted: list[Any] = [*_TAGS, *_PALETTE]
                tags = dcmread(file, stop_before_pixels=True, force=True, specific_tags=wanted)
                self.syntax = tags.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
                if self.syntax.is_deflated:
                    raise SourceError(f"{path}: deflated DICOM cannot be read; export it plainly")
                self._find_pixels(file)
                self.tags, self.options = tags, as_pixel_options(tags)
                self.count = int(self.options["number_of_frames"])
                self.size = int(tags.Columns), int(tags.Rows)
                self._read_times()
                high, wide = map(float, tags.get("PixelAspectRatio") or (1, 1))
        except SourceError:
            raise
        except Exception as error:  # pydicom raises many kinds, whose text may quote a tag's value.
            cause = f"its DICOM header cannot be read ({type(error).__name__})"
            raise SourceError(f"{path}: {cause}") from None
        self.pixel_aspect = wide / high if high > 0 < wide else 1.0
        self.holds_video = self.syntax in uid.MPEGTransferSyntaxes
        check_frame_size(*self.size, str(path))

    def _find_pixels(self, file: BinaryIO) -> None:
        order, end = "<" if self.syntax.is_little_endian else ">", self.path.stat().st_size
        header = file.read(8)
        if len(header) < 8 or struct.unpack(f"{order}HH", header[:4]) != _PIXEL_DATA:
            raise NoPicturesError(f"{self.path}: this DICOM file holds no pictures")
        self.pixel_vr = "OB" if header[4:6] == b"OB" else "OW"
        explicit = header[4:8] in (b"OB\0\0", b"OW\0\0", b"UN\0\0")
        (length,) = struct.unpack(f"{order}I", file.read(4) if explicit else header[4:])
        if not self.syntax.is_encapsulated:
            self.spans = [Span(self.path, file.tell(), min(length, end - file.tell()))]
            return
        tag = None
        while (
            len(header := file.read(8)) == 8 and (tag := struct.unpack("<HH", header[:4])) == _ITEM
        ):
            length = int.from_bytes(header[4:], "little")
            self.spans.append(Span(self.path, file.tell(), min(length, end - file.tell())))
            file.seek(length, 1)
        self.cut_short = tag != _END_OF_ITEMS
        del self.spans[:1]  # The first item is a table of offsets.

    def _read_times(self) -> None:
        tags, self._times_s = self.tags, list[float]()
        rate = tags.get("CineRate") or tags.get("RecommendedDisplayFrameRate")
        self.interval_s = float(tags.get("FrameTime") or 0) / 1000 or (rate and 1 / float(rate))
        steps_ms = np.atleast_1d(tags.get("FrameTimeVector") or []).astype(float)
        if len(steps_ms) == self.count - 1:  # Some writers leave out the first frame's 0.
            steps_ms = np.append(0, steps_ms)
        if steps_ms[1:].sum() > 0 and steps_ms.min() >= 0:
            self._times_s = list(accumulate((steps_ms[1:] / 1000).tolist(), initial=0.0))
            self.interval_s = self._times_s[-1] / (len(steps_ms) - 1)
        self.interval_s = max(0.0, self.interval_s or 0.0)  # It is 0 if the file gives no times.

    def time_s(self, index: int, interval_s: float) -> float:
        times_s = self._times_s or [0.0]
        known = min(index, len(times_s) - 1)
        return round(times_s[known] + (index - known) * interval_s, 6)

    def frame_spans(self) -> list[list[Span]]:
        """The bytes of each picture, as far as the file has them."""
        if not self.syntax.is_encapsulated:
            (path, start, length), options = self.spans[0], self.options
            samples = options["samples_per_pixel"]
            samples -= options["photometric_interpretation"] == "YBR_FULL_422"
            each = max(1, self.size[0] * self.size[1] * samples * options["bits_allocated"] // 8)
            return [[Span(path, start + n * each, each)] for n in range(length // each)][
                : self.count
            ]
        if self.count == 1:
            return [self.spans]
        if len(self.spans) == self.count or self.syntax.keyword == "RLELossless":
            return [[span] for span in self.spans]
        with self.path.open("rb") as file:
            starts = [
                number
                for number, span in enumerate(self.spans)
                if file.seek(span.start) and file.read(2) in _STARTS_OF_PICTURES
            ]
        return [self.spans[first:last] for first, last in pairwise([*starts, len(self.spans)])]


class DicomVideo(VideoFile):
    """MPEG-2, H.264 or HEVC, which is read from the file's fragments like any other video."""

    def __init__(self, dicom: Dicom) -> None:
        super().__init__(dicom.path, Spliced(str(dicom.path), dicom.spans))
        self._dicom = dicom
        # A container's own timestamps come first, as they do in a DICOM viewer.
        self._timed_by_tags = bool(dicom.interval_s) and self.format in _WITHOUT_TIMESTAMPS
        if self._timed_by_tags:
            self.interval_s = dicom.interval_s

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        with closing(super().frames(stop, wanted)) as results:
            for result in results:
                if self._timed_by_tags:
                    result.time_s = self._dicom.time_s(result.frame, self.interval_s)
                yield result
        if self._dicom.cut_short and not self.damage:
            self.note_damage("at the end: the file is cut short")


class DicomFile(Source):
    """Pictures that are stored one by one. `open` gives a `DicomVideo` for a file with video."""

    software_only = True

    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> Source | None:
        if not (isinstance(place, Path) and is_dicom(place)):
            return None
        dicom = Dicom(place)
        return DicomVideo(dicom) if dicom.holds_video else cls(dicom, settings.fps)

    def __init__(self, dicom: Dicom, fps: float | None = None) -> None:
        super().__init__(str(dicom.path), "dicom")
        self._dicom, self._watch = dicom, FileWatch(dicom.path)
        self.path, self.files, self.fingerprint = dicom.path, [dicom.path], fingerprint(dicom.path)
        self._decoder = _Decoder(dicom)
        self.stills, self.takes_fps = dicom.count == 1 and not fps, not dicom.interval_s
        self.interval_s = dicom.interval_s or (1 / fps if fps else self.interval_s)
        if not (self.stills or dicom.interval_s or fps):
            log.warning("%s: has no frame times, so 25 frames/s is assumed; see --fps", self.label)
        self.expected_frames, self.pixel_aspect = dicom.count, dicom.pixel_aspect
        self.first_frame = Rect(0, 0, *dicom.size)
        self.end_s = dicom.time_s(dicom.count, self.interval_s)
        try:
            self._spans = dicom.frame_spans()
        except KeyError:
            raise SourceError(
                f"{self.label}: its DICOM header does not describe its pixels"
            ) from None
        if not any(map(self._decoder.picture, self._spans[:100])):
            raise SourceError(
                f"{self.label}: none of its frames can be decoded ({dicom.syntax.name})"
            )

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        dicom, decoder = self._dicom, _Decoder(self._dicom)
        for index, spans in enumerate(self._spans):
            time_s = None if self.stills else dicom.time_s(index, self.interval_s)
            if wanted.ends_before(time_s) or stop.is_set():
                return
            if not wanted.holds(index, time_s):
                continue
            if picture := decoder.picture(spans):
                yield Result.of(picture, index, time_s, dicom.path.name if self.stills else None)
            else:
                self.note_damage(f"frame {index}: it cannot be decoded")
        if dicom.cut_short or len(self._spans) < dicom.count:
            self.note_damage(f"near frame {len(self._spans)}: the file is cut short")

    def preview(self) -> Iterator[Picture]:
        samples = (
            [] if self.stills else self._spans[:: max(50, len(self._spans) // PREVIEW_PICTURES)]
        )
        return filter(None, map(self._decoder.picture, samples if samples[1:] else []))

    def is_finished(self) -> bool:
        return self._watch.is_finished()


class _Decoder:
    """FFmpeg decodes the JPEG family, since it is quick and has the lossless kinds.

    pydicom decodes the rest, and JPEG that holds RGB, which FFmpeg would take for YCbCr.
    """

    def __init__(self, dicom: Dicom) -> None:
        from pydicom import uid

        self._dicom, self._codec = dicom, None
        self._colours = str(dicom.options.get("photometric_interpretation"))
        lossy_rgb = dicom.syntax == uid.JPEGBaseline8Bit and self._colours == "RGB"
        if (
            dicom.syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
            and not lossy_rgb
        ):
            name = "jpegls" if dicom.syntax in uid.JPEGLSTransferSyntaxes else "mjpeg"
            self._codec = av.CodecContext.create(name, "r")
            self._codec.options = dict(ffmpeg.DECODER_OPTIONS, err_detect="explode")

    def picture(self, spans: list[Span]) -> Picture | None:
        stream = Spliced("", spans)
        data = stream.open().read(stream.size)
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._with_ffmpeg(data) if self._codec else self._with_pydicom(data)
        except Exception:  # Each of pydicom's decoders has errors of its own.
            return None

    def _with_ffmpeg(self, data: bytes) -> Picture:
        assert isinstance(self._codec, av.VideoCodecContext)
        packet = av.Packet(len(data))
        packet.update(data)
        (frame,) = self._codec.decode(packet)
        if frame.format.name.startswith("yuv"):
            return AvPicture(frame)
        return _still(frame.to_ndarray(format="rgb24"), self._colours, 8)

    def _with_pydicom(self, data: bytes) -> Picture:
        from pydicom.encaps import encapsulate
        from pydicom.pixels import apply_color_lut, get_decoder

        dicom = self._dicom
        options: dict[str, Any] = dicom.options | {"number_of_frames": 1}
        options |= {"pixel_keyword": "PixelData", "pixel_vr": dicom.pixel_vr}
        pixels, about = get_decoder(dicom.syntax).as_array(
            encapsulate([data]) if dicom.syntax.is_encapsulated else data,
            raw=True,
            **options,
        )
        if self._colours == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, dicom.tags)[..., :3]
            return _still(pixels, "RGB", 8 * pixels.itemsize)
        return _still(pixels, str(about["photometric_interpretation"]), int(about["bits_stored"]))


def _still(pixels: Any, colours: str, bits: int) -> Still:
    if pixels.dtype != np.uint8:
        pixels = (pixels * (255 / (2**bits - 1))).round().clip(0, 255).astype(np.uint8)
    if colours == "MONOCHROME1":
        pixels = 255 - pixels
    if pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    elif colours.startswith("YBR_FULL"):
        pixels = cv2.transform(np.ascontiguousarray(pixels), yuv_to_rgb("bt601", True)[:3])
    return Still(np.ascontiguousarray(pixels))
