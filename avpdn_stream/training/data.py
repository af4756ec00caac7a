"""The training set, the validation set and their classes."""

import hashlib
import logging
import random
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import accumulate, compress
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import get_worker_info

from avpdn_stream.core.errors import AvpdnError, SourceError
from avpdn_stream.core.files import fingerprint
from avpdn_stream.datasets.checking import read_labels
from avpdn_stream.datasets.clip import Clip, DataSet, Example, digest
from avpdn_stream.datasets.labels import POLYP, LabelError
from avpdn_stream.datasets.opening import open_data_set
from avpdn_stream.datasets.splits import hold_back, resplit, select
from avpdn_stream.training.augment.sample import Picture, chance, load_picture
from avpdn_stream.training.recipe import DataShare, Recipe, init_paths

MAX_CHECKED = 20_000  # frames of each data set whose labels are read before the first step
MAX_VALIDATED = 2_000  # frames of each data set that are scored during training
MAX_DRAWS = 5_000  # for one picture
MIN_CUT_FRAMES = 20  # A shorter sequence is never cut in time.
CACHE_BYTES = 1.5e9
_LABEL_SUFFIXES = {".txt", ".xml", ".json", ".csv", ".png", ".tif", ".tiff", ".bmp"}

log = logging.getLogger(__name__)


class Frames:
    """The frames of some clips, by number."""

    def __init__(self, clips: list[Clip]) -> None:
        self.clips, self._starts = clips, [0, *accumulate(len(clip.files) for clip in clips)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> Example:
        position = bisect_right(self._starts, number) - 1
        clip = self.clips[position]
        return Example(clip, clip.files[number - self._starts[position]])

    def sample(self, count: int) -> list[Example]:
        return [
            self[n]
            for n in sorted(random.Random(0).sample(range(len(self)), min(count, len(self))))
        ]


def open_share(root: Path, share: DataShare) -> DataSet:
    data = open_data_set(
        root / share.folder, polyp_free=share.polyp_free or share.scene != "inside"
    )
    if share.resplit:
        resplit(data, share.resplit)
    return data


def _cut_with_polyps(
    clips: list[Clip], share: float, with_polyps: set[Clip]
) -> tuple[list[Clip], list[Clip]]:
    """The first cut that leaves some on both sides, if any does."""
    cuts = (hold_back(clips, share, seed) for seed in range(100 if with_polyps else 0))
    good = (cut for cut in cuts if not any(map(with_polyps.isdisjoint, cut)))
    return next(good, None) or hold_back(clips, share)


def _cut_in_time(
    clips: list[Clip], checked: dict[Example, set[str]]
) -> tuple[list[Clip], list[Clip]] | None:
    """Holds back the end of each of two sequences, if there are polyps before and after the cut.

    Holding one back whole would cost half of the data, and judge by that one sequence alone.
    """
    if len(clips) != 2 or min(len(clip.files) for clip in clips) < MIN_CUT_FRAMES:
        return None
    cuts = {clip: 3 * len(clip.files) // 4 for clip in clips}
    starts = {clip: set(clip.files[:cut]) for clip, cut in cuts.items()}
    if len({each.file in starts[each.clip] for each, names in checked.items() if names}) < 2:
        return None
    log.warning("with two sequences, validation is on their last quarters, and scores too well")
    return (
        [replace(clip, files=clip.files[:cut]) for clip, cut in cuts.items()],
        [replace(clip, files=clip.files[cut:]) for clip, cut in cuts.items()],
    )


def _last_change(root: Path) -> int:
    files = (path for path in root.rglob("*") if path.suffix.lower() in _LABEL_SUFFIXES)
    return max(
        (path.stat().st_mtime_ns for path in files if ".curves." not in path.name), default=0
    )


class TrainingSet:
    def __init__(self, recipe: Recipe, root: Path) -> None:
        self.skip_broken, self.any_class = recipe.skip_broken, recipe.any_class
        self._fine_tunes = bool(recipe.keep_start)
        self.pools: list[Frames] = []
        self.digests: list[str] = []
        self.validation_set: list[Example] = []
        self._shares = {
            scene: torch.tensor([float(each.share * (each.scene == scene)) for each in recipe.data])
            for scene in ("inside", "outside")
        }
        inside, outside = (float(shares.sum()) for shares in self._shares.values())
        self.share_outside = outside / (inside + outside)
        self._keep_empty: list[float] = []
        self._named: set[str] = set()
        self._labels = hashlib.sha256()
        self._side, self._cache = recipe.sample_side, dict[Example, Picture]()
        self._names, self._validates_polyps = dict[str, None](), False
        for share in recipe.data:
            if share.scene == "outside":
                self._add_outside(open_share(root, share))
            else:
                self._add(open_share(root, share), None if share.resplit else recipe.held_back)
        for each in recipe.validation:
            clips = select(
                open_data_set(root / each.folder, polyp_free=each.polyp_free), each.split
            )[1]
            self._validate_on(clips)
        if not self._validates_polyps:
            raise AvpdnError(
                "choosing a threshold needs polyps in two or more sequences; "
                "each folder is one, unless sequences.csv says otherwise"
            )
        one_class = self.any_class or [*self._names] == ["0"]
        self.classes = (POLYP,) if one_class else tuple(self._names)

    def _add_outside(self, data: DataSet) -> None:
        """Pictures of the room say nothing about the threshold, so none is held back."""
        clips = select(data, "train", "all")[1]
        self.digests += [digest(clips), data.mark]
        self.pools.append(Frames(clips))
        self._keep_empty.append(1.0)

    def _add(self, data: DataSet, held_share: float | None) -> None:
        """With no share, its own val split is the validation set."""
        clips = select(data, "train", "all")[1]
        self.digests += [digest(clips), data.mark]
        frames, known = Frames(clips), data.classes is not None or self.any_class
        if not (checked := self._check(frames.sample(MAX_CHECKED if known else len(frames)))):
            raise AvpdnError(f"{data.root}: has no frame to train on")
        with_polyps = [example.clip for example, names in checked.items() if names]
        if held_share is None:
            kept, held = clips, select(data, "val")[1]
        elif self._fine_tunes and (parts := _cut_in_time(clips, checked)):
            kept, held = parts
        else:
            kept, held = _cut_with_polyps(clips, held_share, set(with_polyps))
        self.pools.append(pool := Frames(kept))
        found = self._validate_on(held).union(*checked.values())
        if len(frames) > MAX_CHECKED and known:  # Not every label was read, so go by the dates.
            self._labels.update(b"%d" % _last_change(data.root))
        self._names |= dict.fromkeys(sorted(found) if data.classes is None else data.classes)
        # Most of a procedure shows no polyp: pass over enough such frames to draw half each.
        odds = len(with_polyps) / max(1, len(checked) - len(with_polyps))
        self._keep_empty.append(max(0.02, odds) if with_polyps else 1.0)
        counts = f"{len(pool)} frames to train on, {len(Frames(held))} for validation"
        log.info("%s: %s, %s", data.root, data.layout, counts)

    def _validate_on(self, clips: list[Clip]) -> set[str]:
        """Adds those clips to the validation set, and returns the classes in them."""
        checked = self._check(Frames(clips).sample(MAX_VALIDATED))
        self.validation_set += self.readable(checked)
        self._validates_polyps |= any(checked.values())
        return set().union(*checked.values())

    def _check(self, examples: list[Example]) -> dict[Example, set[str]]:
        names = {}
        for example, labels in read_labels(examples, len(examples), skip_broken=self.skip_broken):
            names[example] = {label.name for label in labels}
            self._labels.update(
                repr([(each.xyxy, each.name, each.ignored) for each in labels]).encode()
            )
        return names

    def __getstate__(self) -> dict[str, Any]:
        """A loader's processes get neither the cache nor the hash, which cannot be pickled."""
        return vars(self) | {"_cache": {}, "_labels": None}

    @property
    def frames(self) -> int:
        return sum(map(len, self.pools))

    def examples(self) -> Iterator[Example]:
        """Those from inside the body."""
        pools = compress(self.pools, self._shares["inside"].tolist())
        return (each for pool in pools for clip in pool.clips for each in clip.examples())

    def plan(self, recipe: Recipe) -> dict[str, Any]:
        """What must be the same for a run to go on from an earlier one."""
        starts = [fingerprint(path) if path.is_file() else str(path) for path in init_paths(recipe)]
        own = {"frames": self.digests, "classes": self.classes, "skip_broken": None, "init": starts}
        return asdict(recipe) | own | {"labels": self._labels.hexdigest()}

    def class_of(self, name: str) -> int:
        return 0 if len(self.classes) == 1 else self.classes.index(name)

    def draw(self, scene: str) -> tuple[Example, Picture]:
        chosen = int(self._shares[scene].multinomial(1))
        pool, keep_empty = self.pools[chosen], self._keep_empty[chosen]
        for _ in range(MAX_DRAWS):
            example = pool[int(torch.randint(len(pool), ()))]
            with self._skipping():
                if keep_empty >= 1 or example.labels() or chance(keep_empty):
                    return example, self._picture(example)
        raise AvpdnError(f"hardly any frame can be read, such as {example}")

    def readable(self, examples: Iterable[Example]) -> list[Example]:
        """Only decoding shows that an image is cut short."""
        found = []
        for example in examples:
            with self._skipping():
                self._picture(example)
                found.append(example)
        return found

    def _picture(self, example: Example) -> Picture:
        picture = self._cache.get(example) or load_picture(example, self._side)
        # A loader's many processes would each keep a copy, and have time to spare.
        if get_worker_info() is None and len(self._cache) * 5 * self._side**2 < CACHE_BYTES:
            self._cache[example] = picture
        return picture

    @contextmanager
    def _skipping(self) -> Iterator[None]:
        try:
            yield
        except (LabelError, SourceError) as error:
            if not self.skip_broken:
                raise AvpdnError(f"{error} (--skip-broken leaves such frames out)") from error
            if str(error) not in self._named:
                log.warning("left out: %s", error)
            self._named.add(str(error))
