"""Image files as pictures. Imports no video library, so training can use it too."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from avpdn_stream.errors import SourceError
from avpdn_stream.video.geometry import Pixels, Rect, check_frame_size

SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"}


def natural_key(name: str) -> list[str | int]:
    """Sorts 2.jpg before 10.jpg."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def list_images(folder: Path) -> list[Path]:
    # Hidden files include the ._name.jpg that macOS leaves on shares.
    paths = (p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    return sorted(filter(Path.is_file, paths), key=lambda p: (natural_key(p.stem), p.name))


class Still:
    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self.width, self.height = image.size

    @classmethod
    def of(cls, pixels: Pixels) -> "Still":
        return cls(Image.fromarray(pixels))

    @classmethod
    def open(cls, path: Path) -> "Still":
        try:
            with Image.open(path) as image:
                check_frame_size(*image.size, str(path))
                ImageOps.exif_transpose(image, in_place=True)
                if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
                    return cls.of(np.dstack([(np.asarray(image) >> 8).astype(np.uint8)] * 3))
                return cls(image.convert("RGB"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise SourceError(f"{path}: not a readable image: {error}") from error

    def stretch(self, area: Rect, width: int, height: int) -> Pixels:
        return np.array(self.image.crop(area).resize((width, height), Image.Resampling.BILINEAR))
