"""Layouts with a label file for each image: in a twin folder, or beside it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.datasets.clip import DEFAULT_FPS, Clip, DataSet
from avpdn_stream.datasets.formats.masks import read_mask
from avpdn_stream.datasets.formats.text import read_counted, read_yolo, rows_of
from avpdn_stream.datasets.formats.voc import read_voc
from avpdn_stream.datasets.formats.yolo_index import NAME_LISTS, YoloIndex, read_index
from avpdn_stream.datasets.labels import POLYP, Label, Size, no_polyps
from avpdn_stream.datasets.tree import (
    IMAGE_WORD,
    LABEL_WORD,
    Tree,
    report_left_out,
    split_of,
    stem,
    suffix,
)

_MASK_IN_NAME = re.compile(r"[ _.-]*mask(?![a-z])[ _.-]*", re.IGNORECASE)
_REAL_COLON = re.compile(r"\d+-\d+_frames")


class Kind(NamedTuple):
    layout: str
    parse: Callable[[Path, Size], list[Label]]
    classes: tuple[str, ...] | None = (POLYP,)
    fps: float | None = None


@dataclass(frozen=True, eq=False)
class Pairing:
    """Holds only the label files that are not named like their image, since there are millions."""

    parse: Callable[[Path, Size], list[Label]]
    folder: Path
    ending: str
    odd: dict[str, str | None]  # None: it has no label file, which in YOLO means no polyp

    def __call__(self, file: str, size: Size) -> list[Label]:
        name = self.odd.get(file, stem(file) + self.ending)
        return [] if name is None else self.parse(self.folder / name, size)


def open_paired(tree: Tree, index_file: Path | None) -> DataSet | None:
    found = {folder: _find_labels(tree, folder) for folder in tree if tree[folder].images}
    labelled = {folder: labels for folder, labels in found.items() if labels}
    if not labelled:
        return None
    has_text = any(suffix(names[0]) == ".txt" for _, names in labelled.values())
    index = read_index(tree, index_file) if has_text else YoloIndex(None, {})
    clips, kinds = [], []
    no_label: list[Path] = []
    no_image: list[Path] = []
    for folder, (twin, names) in labelled.items():
        kinds.append(kind := _kind(folder, twin, names, index))
        is_mask = kind.parse is read_mask
        label_of = {stem(name): name for name in names}
        if is_mask:
            label_of |= {_MASK_IN_NAME.sub("", key): name for key, name in label_of.items()}
        images = tree[folder].images
        images = list(set(images) - set(names)) if is_mask and twin == folder else images
        ending = names[0][len(stem(names[0])) :]
        pairs = {image: label_of.get(stem(image)) for image in images}
        no_image += sorted(twin / name for name in set(names) - set(pairs.values()))
        if kind.layout != "YOLO":
            no_label += sorted(folder / image for image, name in pairs.items() if name is None)
            pairs = {image: name for image, name in pairs.items() if name}
        odd = {image: name for image, name in pairs.items() if name != stem(image) + ending}
        read, split = Pairing(kind.parse, twin, ending, odd), split_of(tree.parts(folder))
        clips.append(
            Clip(name="", path=folder, files=[*pairs], read=read, split=split, fps=kind.fps)
        )
    twins = {twin for twin, _ in labelled.values()}
    for folder in (each for each in found if each not in labelled and each not in twins):
        parts, files = tree.parts(folder), tree[folder].images
        if kinds[0].layout == "YOLO" and "images" in parts:
            clips.append(
                Clip(name="", path=folder, files=files, read=no_polyps, split=split_of(parts))
            )
        else:
            no_label.append(folder)
    report_left_out("images with no labels", no_label)
    report_left_out("labels with no image", no_image)
    stated = {kind.classes for kind in kinds}
    layout = " and ".join(dict.fromkeys(kind.layout for kind in kinds))
    classes = stated.pop() if len(stated) == 1 else None
    return DataSet(tree.root, layout, [c for c in clips if c.files], classes, index.splits)


def twins_of(folder: Path, depth: int) -> Iterator[Path]:
    """The same path, with a word like `images` in one of its last parts changed to `labels`."""
    for above in [folder, *folder.parents][:depth]:
        if IMAGE_WORD.search(name := above.name.lower()):
            for other in sorted(above.parent.iterdir()):
                if LABEL_WORD.sub("*", other.name.lower()) == IMAGE_WORD.sub("*", name):
                    yield other / folder.relative_to(above)


def _find_labels(tree: Tree, folder: Path) -> tuple[Path, list[str]] | None:
    """Boxes come before masks, since they have classes."""
    twins = [twin for twin in twins_of(folder, len(tree.parts(folder))) if twin in tree]
    for wanted in (".xml", ".txt"):
        for place in (*twins, folder):
            names = [n for n in tree[place].others if suffix(n) == wanted and n not in NAME_LISTS]
            if names and (place != folder or _any_pair(names, tree[folder].images)):
                return place, names
    for twin in twins:
        if tree[twin].images:
            return twin, tree[twin].images
    masks = [name for name in tree[folder].images if _MASK_IN_NAME.search(name)]
    return (folder, masks) if 0 < len(masks) < len(tree[folder].images) else None


def _any_pair(labels: list[str], images: list[str]) -> bool:
    return not set(map(stem, labels)).isdisjoint(map(stem, images))


def _kind(folder: Path, twin: Path, names: list[str], index: YoloIndex) -> Kind:
    if suffix(names[0]) == ".xml":
        if _REAL_COLON.fullmatch(folder.name):
            return Kind("REAL-Colon", partial(read_voc, one_class=True), fps=DEFAULT_FPS)
        return Kind("Pascal VOC", read_voc, None)
    if suffix(names[0]) == ".txt":
        firsts = (rows[0][1] for name in names[:9] if (rows := rows_of(twin / name)))
        counts = [len(first) == 1 for first in firsts]
        if not index.names and twin.name != "labels" and 2 * sum(counts) > len(counts):
            return Kind("LDPolypVideo", read_counted, fps=DEFAULT_FPS)
        return Kind("YOLO", partial(read_yolo, index.names), index.names)
    if twin == folder:
        return Kind("CVC-VideoClinicDB", read_mask, fps=DEFAULT_FPS)
    return Kind("images and masks", read_mask)
