"""Reads the `train` split of a data set in place."""

import csv
import random
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from avpdn_stream.errors import AvpdnError
from avpdn_stream.video.picture import area_of_still
from avpdn_stream.video.stills import Still, list_images

CLASSES = ("polyp",)
SPECK = 2e-4  # a mask's regions below this share of the image are slips of the pen


@dataclass(frozen=True)
class Example:
    image: Path
    mask: Path | None  # None for a polyp-free frame
    sequence: str


class Scene(NamedTuple):
    image: Image.Image  # RGB
    instances: Image.Image  # 0 for background, and another number for each polyp


def read_train_split(folder: Path) -> list[Example]:
    if (folder / "train.txt").is_file():
        examples = _read_masked(folder)
    elif (folder / "train").is_dir():
        sequences = sorted(path for path in (folder / "train").iterdir() if path.is_dir())
        examples = [Example(p, None, each.name) for each in sequences for p in list_images(each)]
    else:
        raise AvpdnError(f"{folder}: found neither train.txt nor a train folder")
    if not examples:
        raise AvpdnError(f"{folder}: its train split holds no images")
    return examples


def _read_masked(folder: Path) -> list[Example]:
    files = {
        kind: {key: path for path in list_images(folder / kind) for key in (path.stem, path.name)}
        for kind in ("images", "masks")
    }
    sequences = _read_sequences(folder / "sequences.csv")
    listing, examples = folder / "train.txt", []
    for number, line in enumerate(listing.read_text("utf-8-sig").splitlines(), 1):
        if not (name := line.strip()):
            continue
        if (image := files["images"].get(name)) is None:
            raise AvpdnError(f"{listing}, line {number}: no image {name!r} in {folder / 'images'}")
        if (mask := files["masks"].get(image.stem)) is None:
            raise AvpdnError(f"{listing}, line {number}: no mask {name!r} in {folder / 'masks'}")
        if not (sequence := image.stem if sequences is None else sequences.get(image.stem)):
            raise AvpdnError(
                f"{listing}, line {number}: sequences.csv has no sequence for {name!r}"
            )
        examples.append(Example(image, mask, sequence))
    return examples


def _read_sequences(path: Path) -> dict[str, str] | None:
    if not path.is_file():
        return None
    lines = [re.sub("[;\t]", ",", line) for line in path.read_text("utf-8-sig").splitlines()]
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, skipinitialspace=True)]
    for position, row in enumerate(rows):
        header = [cell.lower() for cell in row]
        if "frame" in header and "sequence" in header:
            named = (dict(zip(header, row, strict=False)) for row in rows[position + 1 :])
            return {
                row["frame"]: row["sequence"]
                for row in named
                if {"frame", "sequence"} <= row.keys()
            }
    raise AvpdnError(f"{path}: needs the columns frame and sequence")


def hold_back(examples: list[Example], share: float) -> tuple[list[Example], list[Example]]:
    """Splits off whole sequences until they make up `share`. At least one stays for training."""
    by_sequence = defaultdict(list)
    for example in examples:
        by_sequence[example.sequence].append(example)
    sequences = sorted(by_sequence)
    random.Random(0).shuffle(sequences)  # not the recipe's seed: runs must stay comparable
    held: list[Example] = []
    while len(sequences) > 1 and len(held) < share * len(examples):
        held += by_sequence[sequences.pop()]
    return [example for name in sequences for example in by_sequence[name]], held


@lru_cache(maxsize=2048)
def load_scene(example: Example, side: int) -> Scene:
    """The example's picture area, stretched to a square as it would be in a run."""
    still = Still.open(example.image)
    area = area_of_still(still)
    instances = Image.new("L", still.image.size)
    if example.mask is not None:
        instances = read_instances(example.mask)
        if instances.size != still.image.size:
            raise AvpdnError(f"{example.mask}: is {instances.size}, its image {still.image.size}")
    return Scene(
        Image.fromarray(still.stretch(area, side, side)),
        instances.crop(area).resize((side, side), Image.Resampling.NEAREST),
    )


def read_instances(mask: Path) -> Image.Image:
    levels = np.asarray(Still.open(mask).image).max(2)
    regions, _ = ndimage.label(levels > levels.max() // 2, np.ones((3, 3)))  # also 0/1 masks
    real = np.bincount(regions.ravel()) > SPECK * regions.size
    real[0] = False
    return Image.fromarray((real.cumsum() * real).astype(np.uint8)[regions])
