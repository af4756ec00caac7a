"""Frames with no labels, where nothing looks like any: to miss them would teach missing polyps."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.datasets.clip import Clip, DataSet
from avpdn_stream.datasets.labels import no_polyps
from avpdn_stream.datasets.tree import IMAGE_WORD, LABEL_WORD, Tree, split_named, split_of, twins_of

_NOT_LABELS = re.compile(
    r"(licen[cs]e|readme|terms|citation)\b.*|(train|val|test)\.txt|sequences\.csv|.*\.(md|pdf|db|ini)",
    re.IGNORECASE,
)

log = logging.getLogger(__name__)


def polyp_free_clip(tree: Tree, folder: Path) -> Clip:
    split = split_of(tree.parts(folder))
    return Clip(name="", path=folder, files=tree[folder].images, read=no_polyps, split=split)


def open_polyp_free(tree: Tree, polyp_free: bool) -> DataSet:
    root = tree.root
    if outside := next(_labels_outside(root.absolute()), None):
        raise AvpdnError(f"{root}: its labels seem to be in {outside}; give the folder above both")
    if unknown := next(_unknown(tree), None):
        raise AvpdnError(f"{root}: found no labels in a known layout, and cannot read {unknown}")
    named = any("negative" in part.lower() for part in root.absolute().parts[-2:])
    if not (polyp_free or named) and any(listing.images for listing in tree.values()):
        raise AvpdnError(f"{root}: has no labels; if no picture shows a polyp, give --polyp-free")
    if clips := [polyp_free_clip(tree, folder) for folder in tree if tree[folder].images]:
        log.info("%s: has no labels, so every frame is taken to be polyp-free", root)
    return DataSet(root, "polyp-free frames", clips, ())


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
