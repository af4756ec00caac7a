"""From a path to a data set, whatever its layout."""

from pathlib import Path

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import VIDEO_SUFFIXES
from avpdn_stream.datasets.clip import DataSet
from avpdn_stream.datasets.formats.json_boxes import Coco, fits_kvasir
from avpdn_stream.datasets.formats.json_file import JsonFile
from avpdn_stream.datasets.formats.yolo_index import root_of
from avpdn_stream.datasets.labels import POLYP
from avpdn_stream.datasets.leaks import check_apart
from avpdn_stream.datasets.listed import open_coco, open_kvasir, open_video
from avpdn_stream.datasets.paired import MASK_FOLDERS, open_paired
from avpdn_stream.datasets.polyp_free import open_polyp_free
from avpdn_stream.datasets.sequences import apply_tables, name_clips
from avpdn_stream.datasets.splits import apply_lists
from avpdn_stream.datasets.tree import LABEL_WORD, Tree, report_left_out, split_of


def open_data_set(path: Path, *, polyp_free: bool = False) -> DataSet:
    """`path` is its folder, a COCO file, a YOLO data.yaml, or a video beside its boxes.

    With `polyp_free`, the caller vouches that pictures with no label file show no polyp.
    """
    path.stat()
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        if clip := open_video(path, path.stem, None):
            return DataSet(path, "video with boxes", [clip], (POLYP,))
        raise AvpdnError(f"{path}: its boxes must be beside it, in {path.stem}.json or .txt")
    given, root = (path, path.parent) if path.is_file() else (None, path)
    if given and given.suffix.lower() not in (".json", ".yaml", ".yml"):
        raise AvpdnError(f"{path}: is not a data set's folder, COCO file, data.yaml or video")
    if given and given.suffix.lower() != ".json":
        root = root_of(given)
    if given and root == given.parent and LABEL_WORD.search(root.absolute().name.lower()):
        root = root.absolute().parent
        given = given.absolute()
    tree = Tree(root)
    data = _open_layout(tree, given, polyp_free)
    data.clips = apply_tables(tree, name_clips(tree, data.clips))
    if not (given and data.layout == "COCO"):
        apply_lists(tree, data)
    if not data.clips:
        raise AvpdnError(f"{path}: holds no frames with labels")
    check_apart(data)
    return data


def _open_layout(tree: Tree, given: Path | None, polyp_free: bool) -> DataSet:
    one_json = given is not None and given.suffix.lower() == ".json"
    data = None if one_json else open_paired(tree, given) or _open_videos(tree)
    paths = [given] if given and one_json else list(tree.files(".json"))
    if data and data.layout == MASK_FOLDERS:  # which give way to COCO files that have the splits
        paths = [path for path in paths if split_of([path.stem])]
    elif data:
        return data
    files = [JsonFile(path) for path in paths]
    if coco := [file for file in files if Coco.fits(file.content)]:
        return open_coco(tree, coco)
    if data:
        return data
    if kvasir := next((file for file in files if fits_kvasir(file.content)), None):
        return open_kvasir(tree, kvasir)
    if given:
        raise AvpdnError(f"{given}: gives no labels in a known layout")
    return open_polyp_free(tree, polyp_free)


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
