"""What a YOLO data set says about itself: its classes, and where its splits are."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

import yaml

from avpdn_stream.core.errors import one_line
from avpdn_stream.datasets.labels import LabelError
from avpdn_stream.datasets.tree import Tree

NAME_LISTS = ("classes.txt", "obj.names", "classes.names")


class YoloIndex(NamedTuple):
    names: tuple[str, ...] | None
    splits: dict[str, list[Path]]  # folders of images, or files that list them
    keypoints: bool = False  # they follow each box


def read_index(tree: Tree, given: Path | None) -> YoloIndex:
    for path in (
        [given] if given else sorted(tree.files(".yaml", ".yml"), key=lambda p: p.stem != "data")
    ):
        if "names" in (content := _load(path)):
            root = _root(path, content)
            splits = {s: _places(root, content, s) for s in ("train", "val", "test")}
            if splits["test"] == splits["val"]:  # a usual way to say that there is none
                del splits["test"]
            places = {split: paths for split, paths in splits.items() if paths}
            return YoloIndex(_names(path, content["names"]), places, "kpt_shape" in content)
    for folder, listing in tree.items():
        for name in set(NAME_LISTS).intersection(listing.others):
            lines = (folder / name).read_text("utf-8-sig", errors="replace").splitlines()
            return YoloIndex(tuple(filter(None, map(str.strip, lines))), {})
    return YoloIndex(None, {})


def root_of(path: Path) -> Path:
    return _root(path, _load(path))


def _load(path: Path) -> dict[str, object]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise LabelError(f"{path}: not YAML: {one_line(error)}") from error
    return content if isinstance(content, dict) else {}


def _root(path: Path, content: dict[str, object]) -> Path:
    """Where its `path` says, unless the images are beside it: then that is where they once were."""
    stated = path.parent / str(content.get("path") or "")
    beside = any(_places(path.parent, content, split) for split in ("train", "val", "test"))
    return stated if stated.is_dir() and not beside else path.parent


def _names(path: Path, names: object) -> tuple[str, ...]:
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or None in names:
        raise LabelError(f"{path}: names must be a list, or be numbered from 0")
    return tuple(str(name).strip() for name in names)


def _places(root: Path, content: dict[str, object], split: str) -> list[Path]:
    """Paths from another machine are common, so each is also tried without its first parts."""
    entries, places = content.get(split) or [], []
    for entry in entries if isinstance(entries, list) else [entries]:
        parts = Path(str(content.get("path") or ""), str(entry).replace("\\", "/")).parts
        tails = (root.joinpath(*parts[start:]) for start in range(len(parts)))
        near = (t.resolve() for t in tails if t.resolve().is_relative_to(root.resolve()))
        places += list(islice(filter(Path.exists, near), 1))
    return places
