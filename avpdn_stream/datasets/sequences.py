"""Groups frames into sequences, by their folders and by the tables beside them."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from avpdn_stream.datasets.clip import DEFAULT_FPS, Clip, frame_order
from avpdn_stream.datasets.labels import LabelError, numbers, reading
from avpdn_stream.datasets.tree import IMAGE_WORD, Tree, split_named, stem

_NO_SEQUENCE = re.compile(r"default|data|(negative|positive)s?", re.IGNORECASE)  # CVAT, FiftyOne
_NAMED_FRAME = re.compile(
    r"(\d+(?=-\d)|(?:seq|sequence|case|clip|video|patient)[ _-]?\d+)[_-](?:frame[_-]?)?(\d+)", re.I
)


def name_clips(tree: Tree, clips: list[Clip]) -> list[Clip]:
    """Names each folder's clip. A folder that is not a sequence is split into single stills."""
    unnamed = [clip for clip in clips if not clip.name]
    places = {clip: _place(tree.parts(clip.path)) for clip in unnamed}
    wrapped = len({before for before, _ in places.values()}) == 1  # An archive's top folder.
    for clip, (before, after) in places.items():
        clip.name = "/".join(after if wrapped else before + after)
        only_folder = len(clips) == 1 and not IMAGE_WORD.search(clip.path.parent.name.lower())
        if clip.timed:
            clip.name = clip.name or clip.path.resolve().name
        elif (only_folder and not clip.split) or _NO_SEQUENCE.fullmatch(clip.name):
            clip.name = ""
    named = []
    for clip in clips:
        clip.files.sort(key=frame_order)
        named += [clip] if clip.name else _lone_stills(clip)
    return named


def _lone_stills(clip: Clip) -> list[Clip]:
    """Roboflow names its copies of one picture NAME.rf.HASH."""
    still = partial(Clip, path=clip.path, read=clip.read, split=clip.split, lone=True)
    return [still(name=stem(file).partition(".rf.")[0], files=[file]) for file in clip.files]


def as_videos(clips: list[Clip], fps: float) -> list[Clip]:
    """Lone stills become the frames of their folder's video, as they would in a run."""
    videos: dict[object, Clip] = {}
    for clip in clips:
        key = (clip.path, clip.read) if clip.lone else clip
        name = clip.path.resolve().name if clip.lone else clip.name
        fresh = replace(clip, name=name, files=[], lone=False, fps=fps)
        videos.setdefault(key, fresh).files += clip.files
    return list(videos.values())


def _place(parts: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the folders above and below a folder like `images`, which name the sequence."""
    split = next(filter(split_named, parts), None)
    kept = [part for part in parts if part != split]
    for position in reversed(range(len(kept))):
        if word := IMAGE_WORD.search(kept[position].lower()):
            own = kept[position][: word.start()].strip("_- ")  # REAL-Colon's 001-001_frames
            below = (*filter(None, [own]), *kept[position + 1 :])
            if below and (split or "").endswith("2019"):  # KUMC numbers each split's videos from 1
                below = (str(split), *below)
            return tuple(kept[:position]), below
    above = len(kept) - (split not in parts[-1:])
    return tuple(kept[:above]), tuple(kept[above:])


def apply_tables(tree: Tree, clips: list[Clip]) -> list[Clip]:
    tables = list(tree.files(".csv", depth=1))
    if not any(path.name.lower() == "sequences.csv" for path in tables):
        clips = _by_names(clips)
    for path in tables:
        if path.name.lower() == "sequences.csv":
            clips = _regroup(path, clips)
        elif path.name.lower() == "video_info.csv":
            by_name = {clip.name: clip for clip in clips}
            for line, row in _read_table(path, {"unique_video_name", "fps"}):
                with reading(path, line):
                    if (rate := numbers([row["fps"]])[0]) <= 0:
                        raise ValueError(f"fps must be above 0, not {rate:g}")
                    if clip := by_name.get(row["unique_video_name"]):
                        clip.fps = rate
    return clips


def _by_names(clips: list[Clip]) -> list[Clip]:
    """Makes sequences of a flat folder whose names leave no doubt, like 12-345 or case7_003."""
    folders, regrouped = defaultdict(list), []
    for clip in clips:
        folders[(clip.path, clip.read, clip.split) if clip.lone else clip].append(clip)
    for first, *others in folders.values():
        files = [file for clip in (first, *others) for file in clip.files]
        found = [*takewhile(bool, (_NAMED_FRAME.fullmatch(stem(file)) for file in files))]
        members = defaultdict(list)
        for file, match in zip(files, filter(None, found), strict=False):
            members[match[1]].append((int(match[2]), file))
        # One prefix for the whole folder, or one for each file, tells nothing.
        if len(found) < len(files) or not 1 < len(members) < len(files):
            regrouped += [first, *others]
            continue
        for name, frames in members.items():
            own = [file for _, file in frames]
            unbroken = frames[-1][0] - frames[0][0] + 1 == len(frames) >= DEFAULT_FPS
            fps = first.fps or (DEFAULT_FPS if unbroken and name.isdecimal() else None)
            rest = [file for file in first.unlabelled if file.startswith(f"{name}-")]
            regrouped.append(
                replace(
                    first, name=name, files=own, unlabelled=rest, lone=False, fps=fps, guessed=name
                )
            )
    return regrouped


def _regroup(path: Path, clips: list[Clip]) -> list[Clip]:
    """Rows give a frame its sequence, a sequence its patient, or both."""
    sequence_of: dict[str, str] = {}
    patient_of: dict[str, str] = {}
    for line, row in _read_table(path, {"frame", "sequence"}, {"sequence", "patient"}):
        with reading(path, line):
            sequence = row["sequence"]
            pairs = (
                (sequence_of, row.get("frame", "").replace("\\", "/"), sequence),
                (patient_of, sequence, row.get("patient")),
            )
            for known, key, value in pairs:
                if key and value and known.setdefault(key, value) != value:
                    raise ValueError(f"{key} is already in {known[key]}, so not in {value}")
    if not sequence_of and not patient_of:
        raise LabelError(f"{path}: has no rows")
    regrouped, members = [], defaultdict(list)
    for clip in clips if sequence_of else _by_names(clips):
        if clip.timed or not sequence_of:
            regrouped.append(clip)
            continue
        parts = clip.path.parts[len(path.parent.parts) :]
        folders = [*("/".join(parts[n:]) + "/" for n in range(len(parts))), f"{clip.name}/", ""]
        for file in clip.files:
            keys = [folder + name for folder in folders for name in (stem(file), file)]
            if stem(file).isdecimal():  # A spreadsheet saves 0001 as 1, and pandas as 1.0.
                keys += [f"{int(stem(file))}", f"{int(stem(file))}.0"]
            name = next(filter(None, map(sequence_of.get, keys)), None)
            if name is None and clip.lone:
                raise LabelError(f"{path}: has no sequence for {file}")
            members[name or clip.name, clip.path, clip.split, clip.read].append(file)
    if members and {name for name, *_ in members}.isdisjoint(sequence_of.values()):
        raise LabelError(
            f"{path}: names none of the frames; its first is {next(iter(sequence_of))}"
        )
    for (name, folder, split, read), files in members.items():
        regrouped.append(Clip(name=name, path=folder, files=files, read=read, split=split))
    for clip in regrouped:
        if patient_of and clip.name not in patient_of:
            raise LabelError(f"{path}: has no patient for sequence {clip.name}")
        clip.patient = patient_of.get(clip.name)
    return regrouped


def _read_table(path: Path, *headers: set[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the filled cells of each row below the first header that has the wanted columns."""
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    for position, line in enumerate(lines):
        header = [
            re.sub("[ _]id$", "", cell.strip(' "').lower()) for cell in re.split("[,;\t]", line)
        ]
        if any(wanted <= set(header) for wanted in headers):
            delimiter = max(",;\t", key=line.count)
            rows = csv.reader(lines[position + 1 :], delimiter=delimiter, skipinitialspace=True)
            for row in rows:
                cells = zip(header, map(str.strip, row), strict=False)
                if filled := {column: cell for column, cell in cells if cell}:
                    yield position + 1 + rows.line_num, filled
            return
    raise LabelError(f"{path}: needs the columns {' and '.join(sorted(headers[0]))}")
