"""From a path to a data set, whatever its layout."""

import logging
import re
from pathlib import Path

from avpdn_stream.datasets.clip import Clip, DataSet
from avpdn_stream.datasets.formats.json_boxes import Coco, fits_kvasir
from avpdn_stream.datasets.formats.json_file import JsonFile
from avpdn_stream.datasets.labels import POLYP, no_polyps
from avpdn_stream.datasets.listed import open_coco, open_kvasir, open_video
from avpdn_stream.datasets.paired import open_paired, twins_of
from avpdn_stream.datasets.sequences import apply_tables, name_clips
from avpdn_stream.datasets.splits import apply_lists, check_apart
from avpdn_stream.datasets.tree import LABEL_WORD, Tree, report_left_out, split_of, suffix
from avpdn_stream.errors import AvpdnError
from avpdn_stream.video.suffixes import VIDEO_SUFFIXES

_NOT_LABELS = re.compile(
    r"(licen[cs]e|readme|terms|citation|sequences|train|val|test)\b.*|.*\.(md|pdf|db|ini|zip|jsonl)"
    r"|.*\.run\.json",
    re.IGNORECASE,
)

log = logging.getLogger(__name__)


def open_data_set(path: Path) -> DataSet:
    """`path` is its folder, a COCO file, a YOLO data.yaml, or a video beside its boxes."""
    path.stat()
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        if clip := open_video(path, path.stem, None):
            return DataSet(path, "video with boxes", [clip], (POLYP,))
        raise AvpdnError(f"{path}: its boxes must be beside it, in {path.stem}.json or .txt")
    given, root = (path, path.parent) if path.is_file() else (None, path)
    if given and given.suffix.lower() not in (".json", ".yaml", ".yml"):
        raise AvpdnError(f"{path}: is not a data set's folder, COCO file, data.yaml or video")
    if given and LABEL_WORD.search(root.absolute().name.lower()):
        root = root.absolute().parent
        given = given.absolute()
    tree = Tree(root)
    data = _open_layout(tree, given)
    data.clips = apply_tables(tree, name_clips(tree, data.clips))
    if not (given and data.layout == "COCO"):
        apply_lists(tree, data)
    if not data.clips:
        raise AvpdnError(f"{path}: holds no frames with labels")
    check_apart(data)
    return data


def _open_layout(tree: Tree, given: Path | None) -> DataSet:
    one_json = given is not None and given.suffix.lower() == ".json"
    if not one_json and (data := open_paired(tree, given) or _open_videos(tree)):
        return data
    paths = [given] if given and one_json else tree.files(".json")
    files = [JsonFile(path) for path in paths]
    if coco := [file for file in files if Coco.fits(file.content)]:
        return open_coco(tree, coco)
    if kvasir := next((file for file in files if fits_kvasir(file.content)), None):
        return open_kvasir(tree, kvasir)
    return _open_polyp_free(tree)


def _open_videos(tree: Tree) -> DataSet | None:
    clips = {}
    for video in tree.files(*VIDEO_SUFFIXES, depth=99):
        *folders, name = tree.parts(video.with_suffix(""))
        named = "/".join([*(part for part in folders if not split_of([part])), name])
        clips[video] = open_video(video, named, split_of(folders))
    if not any(clips.values()):
        return None
    report_left_out("videos with no labels", [video for video, clip in clips.items() if not clip])
    return DataSet(tree.root, "video with boxes", [*filter(None, clips.values())], (POLYP,))


def _open_polyp_free(tree: Tree) -> DataSet:
    """Only where nothing looks like labels: to miss them would teach the model to miss polyps."""
    root = tree.root
    for twin in filter(Path.is_dir, twins_of(root.absolute(), 3)):
        raise AvpdnError(f"{root}: its labels seem to be in {twin}; give the folder above both")
    for folder, listing in tree.items():
        others = (name for name in listing.others if suffix(name) not in VIDEO_SUFFIXES)
        unknown = [folder / name for name in others if not _NOT_LABELS.fullmatch(name)]
        if folder != root and LABEL_WORD.search(folder.name.lower()):
            unknown.append(folder)
        if unknown:
            raise AvpdnError(
                f"{root}: found no labels in a known layout, and cannot read {unknown[0]}"
            )
    clips = [
        Clip(name="", path=f, files=listing.images, read=no_polyps, split=split_of(tree.parts(f)))
        for f, listing in tree.items()
        if listing.images
    ]
    if clips:
        log.info("%s: has no labels, so every frame is taken to be polyp-free", root)
    return DataSet(root, "polyp-free frames", clips, ())
