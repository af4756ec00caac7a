"""Refuses a data set that has a frame, sequence or patient in two splits."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from PIL import Image

from avpdn_stream.core.errors import AvpdnError, SourceError, several
from avpdn_stream.datasets.checking import MAX_NAMED
from avpdn_stream.datasets.clip import Clip, DataSet, Example

BLANK_SPREAD = 8  # levels between a picture's darkest and brightest pixel

log = logging.getLogger(__name__)


def check_apart(data: DataSet) -> None:
    clips = [clip for clip in data.clips if clip.split]
    if len({clip.split for clip in clips}) < 2:
        return
    shared = (f"{what} is in both {a.split} and {b.split}" for what, a, b in _shared(clips))
    if messages := list(dict.fromkeys(islice(shared, MAX_NAMED))):
        for message in messages[1:]:
            log.error("%s: %s", data.root, message)
        raise AvpdnError(f"{data.root}: {messages[0]}")
    _warn_of_variants(data, clips)


def _warn_of_variants(data: DataSet, clips: list[Clip]) -> None:
    """Roboflow's variants of one picture share a name, but so may two uploads."""
    stills = (Example(clip, clip.files[0]) for clip in clips if clip.lone)
    variants = (still for still in stills if ".rf." in still.file)
    if shared := list(_across_splits(variants, lambda still: still.clip.name)):
        count, first = several(len(shared), "Roboflow name"), shared[0][0].clip.name
        log.warning("%s: two splits share %s, such as %s", data.root, count, first)


def _shared(clips: list[Clip]) -> Iterator[tuple[str, Clip, Clip]]:
    first_of: dict[str, Clip] = {}
    for clip in clips:
        names = {"sequence": None if clip.lone else clip.name, "patient": clip.patient}
        for what in (f"{kind} {name}" for kind, name in names.items() if name):
            if (first := first_of.setdefault(what, clip)).split != clip.split:
                yield what, first, clip
    for one, other in _copies(clips):
        renamed = f", copied to {other}," * (one.file != other.file)
        yield f"frame {one if renamed else one.file}{renamed}", one.clip, other.clip


def _copies(clips: list[Clip]) -> Iterator[tuple[Example, Example]]:
    """By content: a copy may be renamed, and each split may count from 1."""
    frames = (
        Example(clip, file)
        for clip in clips
        # Of a video's millions of frames, one will do.
        for file in ([clip.files[len(clip.files) // 2]] if clip.timed else clip.files)
    )
    groups: Iterable[Iterable[Example]] = [frames]
    for key in (_size, _middle_bytes, _all_bytes):  # the cheapest first
        groups = [alike for group in groups for alike in _across_splits(group, key)]
    for one, *others in groups:
        if not _is_blank(one):
            yield from ((one, other) for other in others if other.clip.split != one.clip.split)


def _across_splits(
    frames: Iterable[Example], key: Callable[[Example], Hashable]
) -> Iterator[list[Example]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return (group for group in groups.values() if len({each.clip.split for each in group}) > 1)


def _path(frame: Example) -> str:
    return str(frame.clip.path) if frame.clip.video_size else f"{frame.clip.path}/{frame.file}"


def _size(frame: Example) -> int:
    return os.stat(_path(frame)).st_size


def _all_bytes(frame: Example) -> bytes:
    with open(_path(frame), "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _middle_bytes(frame: Example) -> int:
    with open(_path(frame), "rb") as file:
        file.seek(os.fstat(file.fileno()).st_size // 2)
        return hash(file.read(4096))


def _is_blank(frame: Example) -> bool:
    """Any two recordings may share a black frame."""
    with suppress(SourceError):  # which is reported when its labels are read
        darkest, brightest = Image.fromarray(frame.still().pixels).convert("L").getextrema()
        return bool(brightest - darkest <= BLANK_SPREAD)  # type: ignore[operator]
    return True
