"""Opens the layouts that have a label file for each image, and folders of polyp-free images."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.core.errors import AvpdnError, several
from avpdn_stream.datasets.clip import DEFAULT_FPS, Clip, DataSet
from avpdn_stream.datasets.json_labels import fits_labelme, read_labelme
from avpdn_stream.datasets.labels import POLYP, Label, LabelError, Size, no_polyps
from avpdn_stream.datasets.masks import read_mask
from avpdn_stream.datasets.text_labels import (
    NAME_LISTS,
    YoloIndex,
    read_counted,
    read_index,
    read_yolo,
    rows_of,
)
from avpdn_stream.datasets.tree import (
    IMAGE_WORD,
    LABEL_WORD,
    SPLIT_OF_WORD,
    Tree,
    report_left_out,
    split_named,
    split_of,
    stem,
    suffix,
    twins_of,
)
from avpdn_stream.datasets.xml_labels import read_voc
from avpdn_stream.video.pictures.still import SUFFIXES

MASK_FOLDERS = "images and masks"
_MASK_IN_NAME = re.compile(r"[ _.-]*mask(?![a-z])[ _.-]*|[_-]gt(?![^.])", re.IGNORECASE)
_NEGATIVE = re.compile(r"negative|polyp[ _-]?free|(?<![a-z])non?[ _-]?polyp", re.IGNORECASE)
_MIXED = re.compile(r"false|positive", re.IGNORECASE)
_SAY_SO = "if they show no polyp, give --polyp-free (polyp_free in a recipe)"
_REAL_COLON = re.compile(r"\d+-\d+_frames")
_NOT_LABELS = re.compile(
    r"(licen[cs]e|readme|terms|citation)\b.*|(train|val|test)\.txt|sequences\.csv|.*\.(md|pdf|db|ini)",
    re.IGNORECASE,
)

log = logging.getLogger(__name__)


class Kind(NamedTuple):
    layout: str
    parse: Callable[[Path, Size], list[Label]]
    classes: tuple[str, ...] | None = (POLYP,)
    fps: float | None = None


_LDPOLYPVIDEO = Kind("LDPolypVideo", read_counted, fps=DEFAULT_FPS)
_LABELME = Kind("LabelMe", read_labelme, None)


@dataclass(frozen=True, eq=False)
class Pairing:
    """Reads an image's label file. It stores only irregular names, since there may be millions."""

    parse: Callable[[Path, Size], list[Label]]
    folder: Path
    ending: str
    odd: dict[str, str | None]  # None stands for a polyp-free image with no label file.

    def __call__(self, file: str, size: Size) -> list[Label]:
        name = self.odd.get(file, stem(file) + self.ending)
        return [] if name is None else self.parse(self.folder / name, size)


class Found(NamedTuple):
    """The label files of one folder of images."""

    folder: Path
    names: list[str]


def open_paired(tree: Tree, index_file: Path | None, polyp_free: bool) -> DataSet | None:
    found = {folder: _find_labels(tree, folder) for folder in tree if tree[folder].images}
    labelled = {folder: labels for folder, labels in found.items() if labels}
    if not labelled:
        return None
    texts = [each for each in labelled.values() if suffix(each.names[0]) == ".txt"]
    index = read_index(tree, index_file) if texts else YoloIndex(None, {})
    yolo = Kind("YOLO", partial(read_yolo, index), index.names)
    text = _LDPOLYPVIDEO if not index.names and _are_counted(texts) else yolo
    kinds = {folder: _kind(folder, labels, text) for folder, labels in labelled.items()}
    no_image: list[Path] = []
    clips = [
        _pair(tree, folder, labels, kinds[folder], no_image, polyp_free)
        for folder, labels in labelled.items()
    ]
    no_label = [clip.path / file for clip in clips for file in clip.unlabelled]
    twins = {labels.folder for labels in labelled.values()}
    for folder in (each for each in found if each not in labelled and each not in twins):
        parts = tree.parts(folder)
        if yolo in kinds.values() and "images" in parts:
            _check_nothing_missed(tree, folder, twins)
        if _named_negative(parts) or (polyp_free and not LABEL_WORD.search(str(parts).lower())):
            log.info("%s: has no labels, so its frames are taken to be polyp-free", folder)
            clips.append(_polyp_free_clip(tree, folder))
        else:
            no_label += [folder / file for file in tree[folder].images]
    if no_label and {yolo, _LABELME} & {*kinds.values()}:
        log.warning("%s: some images have no label file; %s", tree.root, _SAY_SO)
    pairings = (clip.read for clip in clips if isinstance(clip.read, Pairing))
    if absent := sum([*each.odd.values()].count(None) for each in pairings):
        log.info(
            "%s: %s with no label file taken as polyp-free", tree.root, several(absent, "image")
        )
    report_left_out("images with no labels", no_label)
    report_left_out("labels with no image", no_image)
    stated = {kind.classes for kind in kinds.values()}
    layout = " and ".join(dict.fromkeys(kind.layout for kind in kinds.values()))
    classes = stated.pop() if len(stated) == 1 else None
    return DataSet(tree.root, layout, [c for c in clips if c.files], classes, index.splits)


def _pair(
    tree: Tree, folder: Path, labels: Found, kind: Kind, no_image: list[Path], polyp_free: bool
) -> Clip:
    pairs = _pairs(tree[folder].images, labels.names)
    no_image += sorted(labels.folder / name for name in set(labels.names) - set(pairs.values()))
    unlabelled = [image for image, name in pairs.items() if not name]
    # YOLO leaves out the files of polyp-free images. If most are absent, it is unfinished.
    few = kind.layout == "YOLO" and 2 * len(unlabelled) <= len(pairs)
    if few or polyp_free or _named_negative(tree.parts(folder)):
        unlabelled = []
    for image in unlabelled:
        del pairs[image]
    ending = labels.names[0][len(stem(labels.names[0])) :]
    odd = {image: name for image, name in pairs.items() if name != stem(image) + ending}
    return Clip(
        name="",
        path=folder,
        files=[*pairs],
        unlabelled=unlabelled,
        read=Pairing(kind.parse, labels.folder, ending, odd),
        split=split_of(tree.parts(folder)),
        fps=kind.fps,
    )


def _pairs(images: list[str], labels: list[str]) -> dict[str, str | None]:
    label_of = {stem(name): name for name in labels}
    if suffix(labels[0]) in SUFFIXES:
        masks = {name for name in labels if _MASK_IN_NAME.search(name)}
        label_of |= {_MASK_IN_NAME.sub("", stem(name)): name for name in masks}
        images = [image for image in images if image not in masks] or images
    return {image: label_of.get(stem(image)) or label_of.get(image) for image in images}


def _find_labels(tree: Tree, folder: Path) -> Found | None:
    """Boxes come before masks, since they have classes."""
    twins = [twin for twin in twins_of(folder, len(tree.parts(folder))) if twin in tree]
    images = tree[folder].images
    candidates = [
        Found(place, [n for n in tree[place].others if suffix(n) == kind and n not in NAME_LISTS])
        for kind in (".xml", ".json", ".txt")
        for place in (*twins, folder)
    ]
    candidates += [Found(twin, tree[twin].images) for twin in twins]
    for candidate in candidates:
        pairs = _pairs(images, candidate.names) if candidate.names else {}
        first = next(filter(None, pairs.values()), None)
        if first and (suffix(first) != ".json" or fits_labelme(candidate.folder / first)):
            return candidate
    masks = [name for name in images if _MASK_IN_NAME.search(name)]
    return Found(folder, masks) if 0 < len(masks) < len(images) else None


def _check_nothing_missed(tree: Tree, folder: Path, claimed: set[Path]) -> None:
    """Refuses a YOLO folder without labels while another folder's labels have no images."""
    for other, listing in tree.items():
        of_labels = any(LABEL_WORD.search(part.lower()) for part in tree.parts(other))
        names = (name for name in listing.others if name not in NAME_LISTS)
        if of_labels and other not in claimed and any(suffix(n) != ".cache" for n in names):
            raise LabelError(f"{folder}: has no labels, and those in {other} have no images")


def _are_counted(texts: list[Found]) -> bool:
    paths = (each.folder / n for each in texts if each.folder.name != "labels" for n in each.names)
    firsts = [rows[0][1] for rows in islice(filter(None, map(rows_of, paths)), 9)]
    return 2 * sum(len(first) == 1 for first in firsts) > len(firsts)


def _kind(folder: Path, labels: Found, text: Kind) -> Kind:
    if suffix(labels.names[0]) == ".xml":
        if _REAL_COLON.fullmatch(folder.name):
            return Kind("REAL-Colon", partial(read_voc, one_class=True), fps=DEFAULT_FPS)
        return Kind("Pascal VOC", read_voc, None)
    if suffix(labels.names[0]) == ".json":
        return _LABELME
    if suffix(labels.names[0]) == ".txt":
        return text
    if (
        labels.folder == folder
        and ".rf." not in labels.names[0]
        and folder.name.lower() not in SPLIT_OF_WORD
    ):
        return Kind("CVC-VideoClinicDB", read_mask, fps=DEFAULT_FPS)
    return Kind(MASK_FOLDERS, read_mask)


def _named_negative(folders: Sequence[str]) -> bool:
    """A folder like `false_negatives` holds polyps, whatever else its name says."""
    return any(_NEGATIVE.search(name) and not _MIXED.search(name) for name in folders)


def _polyp_free_clip(tree: Tree, folder: Path) -> Clip:
    split = split_of(tree.parts(folder))
    return Clip(name="", path=folder, files=tree[folder].images, read=no_polyps, split=split)


def open_polyp_free(tree: Tree, polyp_free: bool) -> DataSet:
    """Refuses anything that looks like labels, since polyps would be learnt as background."""
    root = tree.root
    if outside := next(_labels_outside(root.absolute()), None):
        raise AvpdnError(f"{root}: its labels seem to be in {outside}; give the folder above both")
    if unknown := next(_unknown(tree), None):
        raise AvpdnError(f"{root}: found no labels in a known layout, and cannot read {unknown}")
    folders, here = [folder for folder in tree if tree[folder].images], root.resolve()
    # Of the folders above, only one whose name ends so counts, as for `negatives/val/seq7`.
    above = [name for name in here.parts[-3:-1] if re.search("negatives?$", name.lower())]
    if not (polyp_free or _named_negative([*above, here.name, root.name])):
        for folder in (each for each in folders if not _named_negative(tree.parts(each))):
            raise AvpdnError(f"{folder}: its images have no labels; {_SAY_SO}")
    if folders:
        log.info("%s: has no labels, and every frame is taken to be polyp-free", root)
    return DataSet(root, "polyp-free frames", [_polyp_free_clip(tree, f) for f in folders], ())


def _labels_outside(root: Path) -> Iterator[Path]:
    yield from filter(Path.is_dir, twins_of(root, 3))
    for folder in (root, root.parent):
        if not (IMAGE_WORD.fullmatch(folder.name.lower()) or split_named(folder.name)):
            return
        for path in sorted(folder.parent.iterdir()):
            if path.suffix == ".json" or LABEL_WORD.fullmatch(path.name.lower()):
                yield path


def _unknown(tree: Tree) -> Iterator[Path]:
    of_images = {folder.parent for folder in tree if IMAGE_WORD.fullmatch(folder.name.lower())}
    for folder, listing in tree.items():
        yield from (folder / name for name in listing.others if not _NOT_LABELS.fullmatch(name))
        name = folder.name.lower()
        beside_images = folder.parent in of_images and not IMAGE_WORD.fullmatch(name)
        if folder != tree.root and (LABEL_WORD.search(name) or beside_images):
            yield folder
