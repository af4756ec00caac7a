"""Tells a data set's layout, and opens the layouts that have one label file for many frames."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import VIDEO_SUFFIXES
from avpdn_stream.datasets.checking import check_apart
from avpdn_stream.datasets.clip import DEFAULT_FPS, Clip, DataSet, frame_order
from avpdn_stream.datasets.cvat import Cvat, Frames
from avpdn_stream.datasets.json_labels import (
    Coco,
    JsonFile,
    fits_frames,
    fits_kvasir,
    read_frames,
    read_kvasir,
)
from avpdn_stream.datasets.labels import POLYP, LabelError, Reader, reading
from avpdn_stream.datasets.paired import MASK_FOLDERS, open_paired, open_polyp_free
from avpdn_stream.datasets.sequences import apply_tables, name_clips
from avpdn_stream.datasets.splits import apply_lists
from avpdn_stream.datasets.text_labels import open_mot, root_of
from avpdn_stream.datasets.tree import LABEL_WORD, Tree, report_left_out, split_of, stem, suffix


def open_data_set(path: Path, *, polyp_free: bool = False) -> DataSet:
    """`path` is its folder, a COCO or CVAT file, a data.yaml, or a video beside its boxes.

    With `polyp_free`, the caller vouches that pictures with no label file show no polyp.
    """
    path.stat()
    if path.is_file() and (video := _video_of(path)):
        if clip := open_video(video, video.stem, None):
            return _videos(path, [clip])
        raise AvpdnError(f"{path}: its boxes must be beside it, in {path.stem}.json, .txt or .xml")
    given, root = (path, path.parent) if path.is_file() else (None, path)
    if given and given.suffix.lower() in (".yaml", ".yml"):
        root = root_of(given)
    elif given and given.suffix.lower() not in (".json", ".xml"):
        raise AvpdnError(f"{path}: is no data set's folder, COCO or CVAT file, data.yaml or video")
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
    if given and given.suffix.lower() == ".xml":
        return open_cvat(tree, [given])
    one_json = given is not None and given.suffix.lower() == ".json"
    data = None if one_json else open_paired(tree, given, polyp_free) or _open_videos(tree)
    paths = [given] if given and one_json else list(tree.files(".json"))
    if data and data.layout == MASK_FOLDERS:  # COCO files that give the splits come first.
        paths = [path for path in paths if split_of([path.stem])]
    elif data:
        return data
    elif cvat := [path for path in tree.files(".xml") if not given and Cvat.fits(path)]:
        return open_cvat(tree, cvat)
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
    return _videos(tree.root, [*filter(None, clips.values())])


def _videos(root: Path, clips: list[Clip]) -> DataSet:
    named = any(isinstance(clip.read, Frames) for clip in clips)
    return DataSet(root, "video with boxes", clips, None if named else (POLYP,))


def _video_of(path: Path) -> Path | None:
    """Returns the file itself if it is a video, or the video that a CVAT file beside it labels."""
    if path.suffix.lower() != ".xml":
        return path if path.suffix.lower() in VIDEO_SUFFIXES else None
    videos = (each for each in sorted(path.parent.iterdir()) if suffix(each.name) in VIDEO_SUFFIXES)
    return next((video for video in videos if _cvat_of(video) == path), None)


def _cvat_of(video: Path) -> Path | None:
    """CVAT calls its export annotations.xml. That counts if the video is its source, or alone."""
    own, usual = video.with_suffix(".xml"), video.with_name("annotations.xml")
    if own.is_file() and Cvat.fits(own):
        return own
    if not (usual.is_file() and Cvat.fits(usual) and (cvat := Cvat(usual)).of_video):
        return None
    videos = [each.name for each in video.parent.iterdir() if suffix(each.name) in VIDEO_SUFFIXES]
    return usual if cvat.source == video.name or len(videos) == 1 else None


def open_cvat(tree: Tree, paths: list[Path]) -> DataSet:
    """Each file's images are looked for below its own folder, or else anywhere in the tree."""
    clips, classes = [], dict[str, None]()
    for cvat in map(Cvat, paths):
        folders = [folder for folder in tree if tree[folder].images]
        folders = [each for each in folders if each.is_relative_to(cvat.path.parent)] or folders
        classes |= dict.fromkeys(cvat.classes)
        of_images = cvat.images and not cvat.of_video
        clips += (
            _cvat_images(tree, cvat, folders) if of_images else [_cvat_video(tree, cvat, folders)]
        )
    return DataSet(tree.root, "CVAT", clips, tuple(classes))


def _cvat_images(tree: Tree, cvat: Cvat, folders: list[Path]) -> list[Clip]:
    folders_of, file_of = defaultdict(list), {}
    for folder in folders:
        for file in tree[folder].images:
            for name in (file, stem(file)):  # CVAT leaves the suffix out of some names.
                folders_of[name].append(folder)
                file_of[folder, name] = file
    groups: dict[tuple[Path, str | None], dict[str, Element]] = defaultdict(dict)
    for image in cvat.images:
        with reading(cvat.path, cvat.shape(image).line):
            listed = PurePosixPath(image.attrib["name"].replace("\\", "/"))
            split = split_of([image.get("subset", ""), *tree.parts(cvat.path.with_suffix(""))])
            within = image.get("subset", "") / listed
            folder = _folder_of(within, folders_of[listed.name], cvat.path.parent, split, tree)
            images = groups[folder, split or split_of(tree.parts(folder))]
            if images.setdefault(file_of[folder, listed.name], image) is not image:
                raise ValueError(f"{listed} is listed twice")
    clips = []
    for (folder, split), images in groups.items():
        marks = {file: cvat.marks_of(image) for file, image in images.items()}
        read = Frames(cvat.path, marks, {file: cvat.shape(image) for file, image in images.items()})
        clips.append(Clip(name="", path=folder, files=[*images], read=read, split=split))
    return clips


def _cvat_video(tree: Tree, cvat: Cvat, folders: list[Path]) -> Clip:
    """CVAT exports a video's frames as frame_000000.PNG. Other images go by their order."""
    if len(folders) != 1:
        raise LabelError(
            f"{cvat.path}: needs its frames in one folder beside it, or its video under its name"
        )
    images, parts = sorted(tree[folders[0]].images), tree.parts(cvat.path.parent)
    files = {int(n[1]): file for file in images if (n := re.fullmatch(r"frame_(\d+)\.\w+", file))}
    if not files and images != sorted(images, key=frame_order):
        raise LabelError(f"{cvat.path}: the order of its images is unclear; export it for images")
    read, labelled = cvat.numbered(files or dict(enumerate(images)))
    name = "/".join(part for part in parts if not split_of([part])) or stem(cvat.source)
    return Clip(
        name=(name or cvat.path.resolve().parent.name) if cvat.of_video else "",
        path=folders[0],
        files=labelled,
        read=read,
        split=split_of(tree.parts(cvat.path.with_suffix(""))),
        fps=DEFAULT_FPS / cvat.step if cvat.of_video else None,
    )


def open_coco(tree: Tree, files: list[JsonFile]) -> DataSet:
    folders_of = defaultdict(list)
    for folder, listing in tree.items():
        for name in listing.images:
            folders_of[name].append(folder)
    clips, classes, seen = [], dict[str, None](), set()
    for file, split in _without_unions(tree, files).items():
        coco = Coco(file)
        parents = {PurePosixPath(image.file_name).parent.name for image in coco.images.values()}
        classes |= dict.fromkeys(name for name in coco.names.values() if name in coco.used)
        groups: dict[tuple[Path, str], dict[str, int]] = defaultdict(dict)
        for image in coco.images.values():
            with file.reading("images", image.position):
                listed = PurePosixPath(image.file_name)
                folder = _folder_of(listed, folders_of[listed.name], file.path.parent, split, tree)
                if folder.name != listed.parent.name and folder.name in parents:
                    raise ValueError(f"there is no image {listed} below {tree.root}")
                if (key := (folder, listed.name, split)) in seen:
                    raise ValueError(f"{listed} is listed twice")
                seen.add(key)
                groups[folder, image.video or ""][listed.name] = image.position
        for (folder, video), positions in groups.items():
            name, read = (
                video and "/".join((*tree.parts(folder), video)),
                partial(coco.read, positions),
            )
            clips.append(Clip(name=name, path=folder, files=[*positions], read=read, split=split))
    return DataSet(tree.root, "COCO", clips, tuple(classes))


def _without_unions(tree: Tree, files: list[JsonFile]) -> dict[JsonFile, str | None]:
    """Finds each file's split, and drops files like all.json that repeat train and val."""
    splits = {file: split_of(tree.parts(file.path.with_suffix(""))) for file in files}
    if {"train", "val"} <= set(splits.values()):
        unions = [
            f for f, split in splits.items() if not split or "trainval" in f.path.stem.lower()
        ]
        report_left_out("files that are not of one split", [file.path for file in unions])
        return {file: split for file, split in splits.items() if file not in unions}
    return splits


def _folder_of(
    listed: PurePosixPath, folders: list[Path], beside: Path, split: str | None, tree: Tree
) -> Path:
    """Chooses an image's folder, since a label file does not say where its paths start."""
    if len(folders) == 1:
        return folders[0]
    wanted = listed.parts[-2::-1]

    def fit(folder: Path) -> tuple[int, bool, bool, bool]:
        pairs = zip(wanted, reversed(folder.parts), strict=False)
        shared = next((n for n, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))
        parts = tree.parts(folder)
        masks = any(LABEL_WORD.search(part.lower()) for part in parts)
        return shared, split_of(parts) == split, folder == beside / listed.parent, not masks

    if not folders:
        raise ValueError(f"there is no image {listed} below {tree.root}")
    best, second = sorted(folders, key=fit, reverse=True)[:2]
    if fit(best) == fit(second):
        raise ValueError(f"{listed} could be in {best} or in {second}")
    return best


def open_kvasir(tree: Tree, labels: JsonFile) -> DataSet:
    read, clips, unlabelled = partial(read_kvasir, labels), [], []
    for folder, listing in tree.items():
        unlabelled += [folder / n for n in listing.images if stem(n) not in labels.content]
        if files := [name for name in listing.images if stem(name) in labels.content]:
            split = split_of(tree.parts(folder))
            clips.append(Clip(name="", path=folder, files=files, read=read, split=split))
    report_left_out("images with no labels", unlabelled)
    pictured = {stem(file) for clip in clips for file in clip.files}
    report_left_out("labels with no image", sorted(labels.content.keys() - pictured))
    return DataSet(tree.root, "Kvasir-SEG", clips, (POLYP,))


def open_video(video: Path, name: str, split: str | None) -> Clip | None:
    """A video's boxes are in the .xml, .json or .txt file of the same name."""
    as_json, as_mot = video.with_suffix(".json"), video.with_suffix(".txt")
    if not ((xml := _cvat_of(video)) or as_json.is_file() or as_mot.is_file()):
        return None
    from avpdn_stream.video.sources.one_frame import size_and_length

    size, frames = size_and_length(video)
    read: Reader
    clip = partial(Clip, name=name, path=video, split=split, video_size=size)
    files = list(map(str, range(frames)))
    if xml:
        read, shown = Cvat(xml).numbered(dict(enumerate(files)))
        return clip(files=shown, read=read, unlabelled=sorted({*files} - {*shown}))
    if as_json.is_file():
        if not fits_frames((labels := JsonFile(as_json)).content):
            raise LabelError(f'{as_json}, line 1: needs "frames", a list of boxes for each frame')
        path, read, labelled = as_json, partial(read_frames, labels), len(labels.content["frames"])
    else:
        path, (read, labelled) = as_mot, open_mot(as_mot)
    if labelled > frames or (labelled < frames and path == as_json):
        raise LabelError(f"{path}: has labels for {labelled} frames, but {video} has {frames}")
    return clip(files=files, read=read)
