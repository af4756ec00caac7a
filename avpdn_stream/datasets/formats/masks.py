"""A mask's regions as labels."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from avpdn_stream.datasets.labels import SPECK, Label, LabelError, Size, check_size
from avpdn_stream.errors import SourceError
from avpdn_stream.video.stills import Still


def read_mask(path: Path, size: Size) -> list[Label]:
    try:
        image = Still.open(path).image
        check_size(*image.size, size)
    except SourceError as error:
        raise LabelError(str(error)) from error
    except ValueError as error:
        raise LabelError(f"{path}: {error}") from error
    levels = np.maximum.reduce([np.asarray(band) for band in image.split()])
    top, lossy = int(levels.max()), path.suffix.lower() in (".jpg", ".jpeg")
    numbered = top < 32 and not lossy  # 1 for a polyp, or 1, 2, ... for several
    regions, _ = ndimage.label(levels > (0 if numbered else max(top, 32) // 2), np.ones((3, 3)))
    labels = []
    for number, (rows, columns) in enumerate(ndimage.find_objects(regions), 1):
        outline = regions[rows, columns] == number
        if outline.sum() > SPECK * regions.size:
            labels.append(
                Label((columns.start, rows.start, columns.stop, rows.stop), outline=outline)
            )
    return labels
