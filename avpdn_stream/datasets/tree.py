"""The names of a data set's files, and what the names of its folders mean."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.core.files import is_hidden, loops_back
from avpdn_stream.video.pictures.still import SUFFIXES, natural_key

IMAGE_WORD = re.compile(r"(?<![a-z])(jpegimages|images?|imgs?|frames?|originals?)(?![a-z])")
LABEL_WORD = re.compile(
    r"(?<![a-z])(labels?|annotations?|masks?|segmentations?|ground[ _-]?truths?|gts?)(?![a-z])"
)
SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training", "trainval", "trainvalid"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

log = logging.getLogger(__name__)


class Listing(NamedTuple):
    images: list[str]
    others: list[str]


class Tree(dict[Path, Listing]):
    """Every folder below the root, shallowest first."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root, pending = root, [root]
        for folder in pending:
            listing = self[folder] = Listing([], [])
            names = []
            with os.scandir(folder) as entries:
                for entry in entries:
                    if is_hidden(name := entry.name):
                        continue
                    if not entry.is_dir():
                        kind = listing.images if suffix(name) in SUFFIXES else listing.others
                        kind.append(name)
                    elif not loops_back(folder / name):
                        names.append(name)
            pending += [folder / name for name in sorted(names, key=natural_key)]
        # A lone folder named like training_data is no split, if there are splits below it.
        self._top = root
        while len(below := [f for f in self if f.parent == self._top != f]) == 1:
            deeper = (folder for folder in self if below[0] in folder.parents)
            if not (split_named(below[0].name) and any(split_named(f.name) for f in deeper)):
                break
            self._top = below[0]

    def files(self, *suffixes: str, depth: int = 2) -> Iterator[Path]:
        for folder, listing in self.items():
            if len(self.parts(folder)) <= depth:
                wanted = (name for name in listing.others if suffix(name) in suffixes)
                yield from (folder / name for name in sorted(wanted, key=natural_key))

    def parts(self, path: Path) -> tuple[str, ...]:
        return path.parts[len(self._top.parts) :]


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def split_named(name: str) -> str | None:
    """Returns `train` for names like train2019, TrainValid or instances_train."""
    if re.search("train[ _-]val", name, re.IGNORECASE):  # CVC-VideoClinicDBtrain_valid
        return "train"
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return next(filter(None, (SPLIT_OF_WORD.get(word.lower()) for word in words)), None)


def split_of(parts: Sequence[str]) -> str | None:
    return next(filter(None, map(split_named, parts)), None)


def twins_of(folder: Path, depth: int) -> Iterator[Path]:
    """Yields the path with a word like `images` in one of its last parts changed to `labels`."""
    for above in [folder, *folder.parents][:depth]:
        if IMAGE_WORD.search(name := above.name.lower()):
            for other in sorted(above.parent.iterdir()):
                if LABEL_WORD.sub("*", other.name.lower()) == IMAGE_WORD.sub("*", name):
                    yield other / folder.relative_to(above)


def report_left_out(what: str, paths: Sequence[object]) -> None:
    if paths:
        shown = ", ".join(map(str, paths[:5])) + ", ..." * (len(paths) > 5)
        log.warning("left out %s (%d): %s", what, len(paths), shown)
