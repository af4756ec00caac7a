"""Assigns clips to the training, validation and test sets, from lists or by a fresh cut."""

import logging
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from avpdn_stream.core.errors import UsageError
from avpdn_stream.datasets.clip import Clip, DataSet, Example, count_frames
from avpdn_stream.datasets.labels import reading
from avpdn_stream.datasets.tree import SPLIT_OF_WORD, Tree, stem

SEQUENCE_FRAME = re.compile(r"(.+?)[ _.-]+(?:frame|image|img|f)?[ _-]?\d+(?:_jpg|_png)?", re.I)
SAME_PICTURE = 0.97  # Two thumbnails that correlate so well show one view.
SAME_COLOURS = 0.8  # Histograms that overlap so well may come from one sequence.
NEAR = 10  # A change of sequence must hold for this many frames on either side.

type Features = NDArray[np.float32]

log = logging.getLogger(__name__)
_warn_once = cache(log.warning)


def apply_lists(tree: Tree, data: DataSet) -> None:
    """Files like train.txt name frames or sequences. A YOLO data.yaml may also name folders."""
    found = (p for p in tree.files(".txt", depth=3) if p.stem.lower() in SPLIT_OF_WORD)
    # Of several for one split, the last wins: train.txt over trainval.txt, Main over Segmentation.
    ranked = sorted(found, key=lambda p: (-len(p.stem), p.parent.name == "Main", -len(p.parts)))
    sources = data.split_sources or {SPLIT_OF_WORD[path.stem.lower()]: [path] for path in ranked}
    lists = {path: _entries(path) for paths in sources.values() for path in paths if path.is_file()}
    names = _Names(data.clips, lists, tree)
    chosen: dict[Clip, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for split, paths in sources.items():
        for path in paths:
            for clip, files in names.within(path) if path.is_dir() else names.listed_in(path):
                chosen[clip][split].update(files)
                if clip.split and not path.is_dir() and (clip.split, split) != ("train", "val"):
                    chosen[clip][clip.split].update(files)
    clips = []
    for clip in data.clips:
        if clip not in chosen:
            clips.append(replace(clip, split=None) if clip.split in sources else clip)
        for split, wanted in chosen.get(clip, {}).items():
            files = [file for file in clip.files if file in wanted]
            rest = [*clip.unlabelled, *(file for file in clip.files if file not in wanted)]
            clips.append(replace(clip, split=split, files=files, unlabelled=rest))
    in_splits = count_frames([clip for clip in clips if clip.split])
    if 0 < in_splits < count_frames(data.clips):
        log.warning(
            "%s: %d frames are in no split", data.root, count_frames(data.clips) - in_splits
        )
    data.clips = clips


def _entries(path: Path) -> dict[int, str]:
    lines = enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1)
    return {number: line.strip().replace("\\", "/") for number, line in lines if line.strip()}


class _Names:
    def __init__(self, clips: list[Clip], lists: dict[Path, dict[int, str]], tree: Tree) -> None:
        self.clips, self.lists, self._tree = clips, lists, tree
        self._frames: dict[str, list[Example]] = defaultdict(list)
        self._sequences: dict[str, list[Clip]] = defaultdict(list)
        for clip in clips:
            if not clip.lone:
                self._sequences[clip.name].append(clip)
        # Frames and sequences may both be numbered, so one reading must fit all the lists.
        self._of_sequences = all(self._sequences.keys() >= {*e.values()} for e in lists.values())

    @cached_property
    def _images(self) -> set[str]:
        folders = {clip.path for clip in self.clips} & self._tree.keys()
        return {stem(name) for folder in folders for name in self._tree[folder].images}

    def within(self, folder: Path) -> Iterator[tuple[Clip, Sequence[str]]]:
        paths = {clip.path for clip in self.clips}
        inside = {path for path in paths if path.resolve().is_relative_to(folder)}
        return ((clip, clip.files) for clip in self.clips if clip.path in inside)

    def listed_in(self, path: Path) -> Iterator[tuple[Clip, Sequence[str]]]:
        for number, entry in self.lists[path].items():
            with reading(path, number):
                if self._of_sequences:
                    yield from ((clip, clip.files) for clip in self._sequences[entry])
                else:
                    yield from self._frame(entry)

    def _frame(self, entry: str) -> list[tuple[Clip, Sequence[str]]]:
        if not self._frames:
            for example in (each for clip in self.clips for each in clip.examples()):
                self._frames[stem(example.file)].append(example)
        listed = PurePosixPath(entry)
        fitting = self._frames.get(listed.name) or self._frames.get(stem(listed.name), [])
        for depth in range(1, len(listed.parts)):
            if len(fitting) > 1:
                tail = listed.parent.parts[-depth:]
                fitting = [each for each in fitting if each.clip.path.parts[-depth:] == tail]
        if not fitting and self._images & {listed.name, stem(listed.name)}:
            return []  # it has no labels, which has been reported
        if not fitting and entry in self._sequences:
            return [(clip, clip.files) for clip in self._sequences[entry]]
        if len(fitting) != 1:
            raise ValueError(
                f"{entry!r} could be {fitting[0]} or {fitting[1]}"
                if fitting
                else f"no image {entry!r} with labels, and no such sequence"
            )
        return [(fitting[0].clip, [fitting[0].file])]


def select(data: DataSet, *wanted: str) -> tuple[str, list[Clip]]:
    """Returns the first of the wanted splits that the data set has."""
    present = list(dict.fromkeys(clip.split for clip in data.clips if clip.split))
    for split in wanted:
        if split in present:
            return split, [clip for clip in data.clips if clip.split == split]
        if split == "all" and (not present or len(wanted) == 1):
            return split, data.clips
    names = " or ".join(split for split in wanted if split != "all")
    has = f"only {', '.join(present)}" if present else "nor any other"
    raise UsageError(f"{data.root}: has no {names} split, {has}")


def hold_back(clips: list[Clip], share: float, seed: int = 0) -> tuple[list[Clip], list[Clip]]:
    """Splits off whole sequences or patients until they make up `share`. At least one stays."""
    _guess_sequences([clip for clip in clips if clip.lone and not clip.guessed])
    by_group = defaultdict(list)
    for clip in clips:
        by_group[clip.group].append(clip)
    groups, stills = sorted(by_group), {clip.name for clip in clips if clip.lone}
    if len(groups) == 1 and len(stills) > 1 and share > 0:
        _warn_once(f"{clips[0].path}: seems to be one video, so held-back frames score too well")
        cut = max(1, len(clips) - math.ceil(share * len(clips)))
        return clips[:cut], clips[cut:]
    random.Random(seed).shuffle(groups)  # A recipe's seed is not used, so runs stay comparable.
    held: list[Clip] = []
    wanted = share * count_frames(clips)
    while len(groups) > 1 and wanted > 0:
        held += (taken := by_group[groups.pop()])
        wanted -= count_frames(taken)
    return [clip for name in groups for clip in by_group[name]], held


def resplit(data: DataSet, ratio: str) -> None:
    """Cuts all clips afresh into train:test:val, the same way every time."""
    try:
        train, test, val = shares = [float(part) for part in ratio.split(":")]
        if not all(0 < share < 1e9 for share in shares):
            raise ValueError
    except ValueError:
        raise UsageError(f"resplit must be train:test:val, like 7:2:1, not {ratio!r}") from None
    data.cut = ":".join(f"{share:g}" for share in shares)
    rest, tested = hold_back(data.clips, test / (train + test + val))
    trained, validated = hold_back(rest, val / (train + val))
    for split, clips in (("train", trained), ("test", tested), ("val", validated)):
        for clip in clips:
            clip.split = split


def _guess_sequences(stills: list[Clip]) -> None:
    """Sets `guessed` from names like SEQUENCE-FRAME, or else from what the pictures look like."""
    prefixes = {clip: found[1] for clip in stills if (found := SEQUENCE_FRAME.fullmatch(clip.name))}
    # One prefix tells nothing, and two words are likely to be classes, as in polyp_1 and normal_1.
    counts = Counter(prefixes.values())
    if len(counts) > (1 if re.search(r"\d", "".join(counts)) else 2):
        for clip, prefix in prefixes.items():
            clip.guessed = prefix if counts[prefix] > 1 else None
    if not (rest := [clip for clip in stills if not clip.guessed]):
        return
    with ThreadPoolExecutor() as pool:
        features = pool.map(_appearance, (clip.path / clip.files[0] for clip in rest))
        shapes, colours = map(np.array, zip(*features, strict=True))
    groups = DisjointSet(clip.name for clip in rest)
    for one, other in (*_near_duplicates(shapes, colours), *_consecutive(colours)):
        groups.merge(rest[one].name, rest[other].name)
    for clip in rest:
        clip.guessed = groups[clip.name]


def _appearance(path: Path) -> tuple[Features, Features]:
    """Returns the grey thumbnail and the chromaticity histogram of the middle, as unit vectors."""
    rgb = np.ones((24, 24, 3))
    with suppress(OSError, ValueError), Image.open(path) as image:  # Reading labels reports it.
        image.draft("RGB", (32, 32))  # A JPEG is then decoded at an eighth of its size.
        rgb += np.asarray(image.convert("RGB").resize((32, 32), Image.Resampling.BOX))[4:28, 4:28]
    grey = rgb.reshape(12, 2, 12, 2, 3).mean((1, 3, 4)).ravel()
    red, green = (rgb / rgb.sum(2, keepdims=True) * (32, 64, 0)).astype(int).clip(0, 31).T[:2]
    counts = np.bincount((32 * red + green).ravel(), minlength=32 * 32)
    shape = (grey - grey.mean()) / max(grey.std() * 12, 1e-6)
    return shape.astype(np.float32), np.sqrt(counts / counts.sum(), dtype=np.float32)


def _near_duplicates(shapes: Features, colours: Features) -> Iterator[tuple[int, int]]:
    """Pairs each picture with a few earlier ones that show the same view."""
    for start in range(0, len(shapes), 256):
        alike = shapes[start : start + 256] @ shapes[: start + 256].T >= SAME_PICTURE
        for number, row in enumerate(alike, start):
            earlier = np.flatnonzero(row[:number])
            for other in {*earlier[:8], *earlier[-8:]}:
                if colours[number] @ colours[other] >= SAME_COLOURS / 2:  # Encoding shifts hues.
                    yield number, other


def _consecutive(colours: Features) -> Iterator[tuple[int, int]]:
    """Pairs each frame with the next, where the files are video and no new sequence starts."""
    if (count := len(colours)) <= NEAR:
        return
    to_next, to_far = (
        np.einsum("ij,ij->i", colours, np.roll(colours, -step, 0))
        for step in (1, min(count // 2, 5 * NEAR))
    )
    # Among stills, the next file is more alike than a distant one only half of the time.
    video = ndimage.uniform_filter1d(1.0 * (to_next > to_far + 1e-3), 4 * NEAR + 1) >= 0.75
    across = [colours[max(0, n - NEAR) : n] @ colours[n : n + NEAR].T for n in range(1, count)]
    mean = np.array([each.mean() for each in across])
    sharpest = mean <= ndimage.minimum_filter1d(mean, 2 * NEAR + 1)
    for number, overlaps in enumerate(across):
        if video[number] and not (sharpest[number] and overlaps.max() < SAME_COLOURS):
            yield number, number + 1
