"""What all sources have in common."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from threading import Event

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.picture import Picture
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection

MAX_PLACES = 20  # of damage, named for one source

log = logging.getLogger(__name__)


class Source(ABC):
    live = False
    stills = False  # its pictures have nothing to do with each other
    expected_frames: int | None = None
    first_frame: Rect | None = None  # where all frames are likely to be of this size
    path: Path | None = None
    fingerprint: str | None = None  # of a video file
    files: Sequence[Path] = ()
    end_s = math.inf  # unless it is known for sure
    interval_s = 1 / 25
    pixel_aspect = 1.0  # of the upright frame
    reconnects = 0
    trouble: str | None = None  # Why a live feed gives no frames at present.
    gpu: str | None = None  # the device that NVDEC decodes on

    def __init__(self, label: str, decoder: str) -> None:
        self.label = label  # safe to show and store
        self.decoder = decoder
        self.fallbacks: list[str] = []
        self.damage: list[str] = []
        self.errors = 0
        self._complaint: str | None = None
        self.skipped = 0  # frames received but not decoded, to catch up

    @abstractmethod
    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        """In display order, and at least those `wanted`. Any wait ends once `stop` is set."""

    def check(self, wanted: Selection) -> None:
        if wanted.timed and (self.live or self.stills):
            raise UsageError("--start and --end need a recording, or images with --fps")
        if wanted.end_s <= wanted.start_s:
            raise UsageError("--end must be later than --start")
        if self.end_s <= wanted.start_s:
            raise UsageError(f"--start is past the end of {self.label}, at {self.end_s:.2f} s")

    def preview(self) -> Iterable[Picture]:
        """A few pictures from all over the source, where they are cheap to get."""
        return ()

    def note_damage(self, what: str) -> None:
        self.errors += 1
        if len(self.damage) < MAX_PLACES:
            self.damage.append(what)
            log.warning("%s: damaged: %s", self.label, what)

    def pass_over(self, result: Result, why: str) -> None:
        """A frame that cannot be examined ends neither this feed nor any other."""
        self.skipped += 1
        if not self.live:
            self.note_damage(f"{result.file or f'frame {result.frame}'}: {why}")
        elif why != self._complaint:
            log.warning("%s: no signal: %s", self.label, why)
        self.trouble = self._complaint = why

    def use_nvdec(self, device: str) -> None:
        self.decoder, self.gpu = "nvdec", device

    def leave_nvdec(self, reason: str) -> None:
        self.decoder, self.gpu = "pyav", None
        self.note_fallback("nvdec", reason)

    def note_fallback(self, decoder: str, reason: str) -> None:
        self.fallbacks.append(f"{decoder}: {reason}")
        log.info("%s: not using %s: %s", self.label, decoder, reason)
