"""The names of a data set's files, and what the names of its folders mean."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.video.stills import SUFFIXES, natural_key

IMAGE_WORD = re.compile(r"(?<![a-z])(jpegimages|images?|imgs?|frames?|originals?)(?![a-z])")
LABEL_WORD = re.compile(
    r"(?<![a-z])(labels?|annotations?|masks?|ground[ _-]?truths?|gts?)(?![a-z])"
)
_SPLIT_OF_WORD = {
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
            below = []
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    if name[0] == "." or name in ("__MACOSX", "@eaDir"):
                        continue
                    if not entry.is_dir():
                        (listing.images if suffix(name) in SUFFIXES else listing.others).append(
                            name
                        )
                    elif not folder.resolve().is_relative_to(Path(entry.path).resolve()):  # a loop
                        below.append(name)
            pending += [folder / name for name in sorted(below, key=natural_key)]

    def files(self, *suffixes: str, depth: int = 2) -> Iterator[Path]:
        for folder, listing in self.items():
            if len(self.parts(folder)) <= depth:
                wanted = (name for name in listing.others if suffix(name) in suffixes)
                yield from (folder / name for name in sorted(wanted, key=natural_key))

    def parts(self, path: Path) -> tuple[str, ...]:
        return path.parts[len(self.root.parts) :]


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def split_named(name: str) -> str | None:
    """`train` for train2019, TrainValid or instances_train."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return next(filter(None, (_SPLIT_OF_WORD.get(word.lower()) for word in words)), None)


def split_of(parts: Sequence[str]) -> str | None:
    return next(filter(None, map(split_named, parts)), None)


def report_left_out(what: str, paths: Sequence[object]) -> None:
    if paths:
        shown = ", ".join(map(str, paths[:5])) + ", ..." * (len(paths) > 5)
        log.warning("left out %s (%d): %s", what, len(paths), shown)
