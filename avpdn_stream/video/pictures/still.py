"""Image files as pictures. Imports no video library, so training can use it too."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from avpdn_stream.core.boxes import Pixels, Rect, check_frame_size
from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.picture import resize

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm"}
# ImageOps.exif_transpose also rewrites the other tags, and fails if one of them is malformed.
_TURN_OF_TAG = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))


def natural_key(name: str) -> list[str | int]:
    """Sorts 2.jpg before 10.jpg."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def list_images(folder: Path) -> list[Path]:
    # Hidden files include the ._name.jpg that macOS leaves on shares.
    paths = (p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    return sorted(filterfalse(Path.is_dir, paths), key=lambda p: (natural_key(p.stem), p.name))


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scales deep grey, which convert() would clip. A 16-bit file often uses only 10 or 12 bits."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels = np.asarray(image).clip(0)
    white = next((top for top in (1, 255, 1023, 4095, 65535) if levels.max() <= top), levels.max())
    return Image.fromarray((levels * (255 / white)).round().astype(np.uint8))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
        raise SourceError(f"{path}: is a pipe, a device or a folder, not an image file")
    try:
        with Image.open(path) as image:
            check_frame_size(*image.size, str(path))
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SourceError(f"{path}: not a readable image: {error}") from error


def _turn(image: Image.Image) -> Image.Transpose | None:
    return _TURN_OF_TAG.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def open_image(path: Path) -> Image.Image:
    """The picture in that file, upright and as 8-bit RGB."""
    with _opened(path) as image:
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # MPO is a JPEG.
            raise ValueError("it holds several pictures; save each as a file")
        image.load()  # This stands a TIFF upright.
        turn = _turn(image)
        rgb = image if image.mode == "RGB" else _eight_bits(image).convert("RGB")
        return rgb if turn is None else rgb.transpose(turn)


def upright_size(path: Path) -> tuple[int, int]:
    """The size comes from the file's header, unless the picture has to be turned."""
    with _opened(path) as image:
        tagged = "exif" in image.info or image.format == "TIFF"
        return open_image(path).size if tagged and _turn(image) is not None else image.size


class Still:
    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels
        self.height, self.width, _ = pixels.shape

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @classmethod
    def open(cls, path: Path) -> "Still":
        return cls(np.asarray(open_image(path)))

    def crop_and_resize(self, area: Rect, width: int, height: int) -> Pixels:
        return resize(self.pixels[area.y1 : area.y2, area.x1 : area.x2], width, height)
