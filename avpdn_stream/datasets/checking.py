"""Finds broken labels, and leaks between splits, before a long job starts."""

import hashlib
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from PIL import Image
from tqdm import tqdm

from avpdn_stream.core.errors import AvpdnError, SourceError, several
from avpdn_stream.datasets.clip import Clip, DataSet, Example
from avpdn_stream.datasets.labels import Label, LabelError
from avpdn_stream.datasets.tree import report_left_out

MAX_NAMED = 20
BLANK_SPREAD = 8  # A blank picture's grey levels differ by no more than this.

log = logging.getLogger(__name__)


def read_labels(
    examples: Iterable[Example], total: int, *, skip_broken: bool
) -> Iterator[tuple[Example, list[Label]]]:
    """Yields the readable frames. Without `skip_broken`, it then names the others and raises."""
    broken: dict[str, None] = {}
    for example in tqdm(examples, "labels", total, leave=False, disable=None, unit=" frames"):
        try:
            yield example, example.labels()
        except (LabelError, SourceError) as error:
            if str(error) not in broken and skip_broken:
                log.warning("left out: %s", error)
            broken[str(error)] = None
            if len(broken) >= MAX_NAMED and not skip_broken:
                break
    if broken and not skip_broken:
        *others, last = broken
        for message in others:
            log.error("%s", message)
        more = "; there may be more" * (len(broken) >= MAX_NAMED)
        raise LabelError(f"{last}{more} (--skip-broken leaves such frames out)")


def check_apart(data: DataSet) -> None:
    """Refuses a sequence or patient in two splits, and drops the training copies of a picture."""
    clips = [clip for clip in data.clips if clip.split]
    if len({clip.split for clip in clips}) < 2:
        return
    if messages := list(dict.fromkeys(islice(_shared(clips), MAX_NAMED))):
        for message in messages[1:]:
            log.error("%s: %s", data.root, message)
        raise AvpdnError(f"{data.root}: {messages[0]}")
    if copies := list(_copies(clips)):
        _drop(data, copies)
    _warn_of_names(data, [clip for clip in clips if clip.files])


def _drop(data: DataSet, copies: list[tuple[Example, Example]]) -> None:
    """Of a video only one frame is compared, so a copied video goes whole."""
    before = Counter(clip.split for clip in data.clips for _ in clip.files)
    dropped: Counter[str | None] = Counter()
    for (clip, file), kept in copies:
        gone = clip.files if clip.timed else [file]
        dropped[clip.split] += len(gone)
        if 2 * dropped[clip.split] > before[clip.split]:
            both = f"in both {clip.split} and {kept.clip.split}"
            raise AvpdnError(f"{data.root}: frame {kept} is {both}, as is most of {clip.split}")
        clip.files = [] if clip.timed else [each for each in clip.files if each != file]
    data.clips = [clip for clip in data.clips if clip.files]
    named = [f"{copy} ({copy.clip.split}; also in {kept.clip.split})" for copy, kept in copies]
    report_left_out("copies of pictures that another split has", named)


def _warn_of_names(data: DataSet, clips: list[Clip]) -> None:
    """Frames of one video, or Roboflow's variants of one picture, share a name. So may others."""
    named = (Example(clip, clip.files[0]) for clip in clips if clip.guessed)
    if shared := list(_across_splits(named, lambda frame: frame.clip.name)):
        count, first = several(len(shared), "sequence"), shared[0][0].clip.name
        log.warning("%s: by their names, two splits share %s, such as %s", data.root, count, first)
    stills = (Example(clip, clip.files[0]) for clip in clips if clip.lone)
    variants = (still for still in stills if ".rf." in still.file)
    if shared := list(_across_splits(variants, lambda still: still.clip.name)):
        count, first = several(len(shared), "Roboflow name"), shared[0][0].clip.name
        log.warning("%s: two splits share %s, such as %s", data.root, count, first)


def _shared(clips: list[Clip]) -> Iterator[str]:
    first_of: dict[str, Clip] = {}
    for clip in clips:
        names = {
            "sequence": None if clip.lone or clip.guessed else clip.name,
            "patient": clip.patient,
        }
        for what in (f"{kind} {name}" for kind, name in names.items() if name):
            if (first := first_of.setdefault(what, clip)).split != clip.split:
                yield f"{what} is in both {first.split} and {clip.split}"


def _copies(clips: list[Clip]) -> Iterator[tuple[Example, Example]]:
    """Pairs each copy with the frame that stays. Files are compared by content, not by name."""
    frames = (
        Example(clip, file)
        for clip in clips
        # Of a video's millions of frames, one will do.
        for file in ([clip.files[len(clip.files) // 2]] if clip.timed else clip.files)
    )
    groups: Iterable[Iterable[Example]] = [frames]
    for key in (_size, _middle_bytes, _all_bytes):  # The cheapest test comes first.
        groups = [alike for group in groups for alike in _across_splits(group, key)]
    for group in groups:
        kept = max(group, key=lambda each: ("train", "val", "test").index(str(each.clip.split)))
        if not _is_blank(kept):
            yield from ((each, kept) for each in group if each.clip.split != kept.clip.split)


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
    with suppress(SourceError):  # That is reported when the labels are read.
        darkest, brightest = Image.fromarray(frame.still().pixels).convert("L").getextrema()
        return bool(brightest - darkest <= BLANK_SPREAD)  # type: ignore[operator]
    return True
