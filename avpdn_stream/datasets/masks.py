"""Reads each connected region of a mask as one label."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from avpdn_stream.core.errors import SourceError
from avpdn_stream.datasets.labels import SPECK, Label, LabelError, Size, check_size
from avpdn_stream.video.pictures.still import open_image

STRAY_PIXELS = 9


def read_mask(path: Path, size: Size) -> list[Label]:
    try:
        image = open_image(path)
        check_size(*image.size, size)
    except SourceError as error:
        raise LabelError(str(error)) from error
    except ValueError as error:
        raise LabelError(f"{path}: {error}") from error
    levels = np.maximum.reduce([np.asarray(band) for band in image.split()])
    top, lossy = int(levels.max()), path.suffix.lower() in (".jpg", ".jpeg")
    # A few exact levels are instance ids. Many levels come from a soft or noisy edge.
    exact = not lossy and image.getcolors(8) is not None
    marked = levels > (0 if exact else max(top, 32) // 2)
    if marked[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        raise LabelError(f"{path}: its background must be black")
    regions, _ = ndimage.label(marked, np.ones((3, 3)))
    found = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(regions), 1):
        outline = regions[rows, columns] == number
        box = (columns.start, rows.start, columns.stop, rows.stop)
        found.append((int(outline.sum()), Label(box, outline=outline)))
    # If the largest region is itself a speck, the mask was drawn for a tiny polyp.
    least = min(SPECK * regions.size, max((area for area, _ in found), default=0) / 2)
    return [label for area, label in found if area > max(least, STRAY_PIXELS)]
