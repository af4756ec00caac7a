"""A data set is a list of clips. Only names are held: labels and pixels are read when asked for."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.datasets.labels import Label, Reader, Size
from avpdn_stream.datasets.tree import stem
from avpdn_stream.video.pictures.still import Still, natural_key, upright_size

DEFAULT_FPS = 25.0  # This is assumed for published frames whose rate is not stated.


@dataclass(eq=False, slots=True, kw_only=True)
class Clip:
    """Frames that must stay together: a video, a sequence, or a still on its own."""

    name: str
    path: Path  # The folder of its images, or its video file.
    files: list[str]  # File names in order, or the frame numbers of a video file.
    read: Reader
    unlabelled: Sequence[str] = ()  # These frames are played, but not scored or trained on.
    split: str | None = None
    lone: bool = False  # It is a still that belongs to no known sequence.
    fps: float | None = None  # It is set if the images are consecutive frames.
    video_size: Size | None = None  # It is set for a video file.
    patient: str | None = None
    guessed: str | None = None  # The sequence, if only names or looks suggest it.

    @property
    def group(self) -> str:
        """Splits and bootstrap draws keep the clips of one group together."""
        return self.patient or self.guessed or self.name

    @property
    def timed(self) -> bool:
        return bool(self.fps or self.video_size)

    def examples(self) -> Iterator["Example"]:
        return (Example(self, file) for file in self.files)

    def as_played(self) -> list["Example"]:
        """Returns all frames in order, the unlabelled ones included."""
        files = [*self.files, *self.unlabelled]
        return [
            Example(self, file)
            for file in (sorted(files, key=frame_order) if self.unlabelled else files)
        ]


class Example(NamedTuple):
    clip: Clip
    file: str

    def __str__(self) -> str:
        path = self.clip.path
        return f"{path}, frame {self.file}" if self.clip.video_size else str(path / self.file)

    def size(self) -> Size:
        return self.clip.video_size or upright_size(self.clip.path / self.file)

    def labels(self, size: Size | None = None) -> list[Label]:
        return self.clip.read(self.file, size or self.size())

    def still(self) -> Still:
        if not self.clip.video_size:
            return Still.open(self.clip.path / self.file)
        from avpdn_stream.video.sources.one_frame import read_frame

        return read_frame(self.clip.path, int(self.file))


@dataclass
class DataSet:
    root: Path
    layout: str
    clips: list[Clip]
    classes: tuple[str, ...] | None  # It is None if only reading every label would tell.
    split_sources: dict[str, list[Path]] = field(default_factory=dict)  # From data.yaml.
    cut: str = ""  # The ratio given to `resplit`, if any.

    @property
    def mark(self) -> str:
        """Weights store this, to remember which frames these are and how they were split."""
        return f"{digest(self.clips)}/{self.cut}"


def count_frames(clips: list[Clip]) -> int:
    return sum(len(clip.files) for clip in clips)


def frame_order(file: str) -> list[str | int]:
    return natural_key(stem(file))


def digest(clips: list[Clip]) -> str:
    """Hashes the frames' names and one file's size, which is enough to recognise them again."""
    first = clips[0]
    known = hashlib.sha256(
        b"%d" % (first.path / ("" if first.video_size else first.files[0])).stat().st_size
    )
    for clip in clips:
        known.update(repr((clip.name, clip.files)).encode())
    return known.hexdigest()[:16]
