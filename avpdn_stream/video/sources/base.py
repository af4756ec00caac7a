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
from avpdn_stream.core.urls import StreamUrl
from avpdn_stream.settings import EVERYTHING, Selection, Settings

MAX_PLACES = 20  # At most this many damaged places are named for one source.
STILL_WRITTEN = "it is still being written; run it again when the recording has ended"

type Place = Path | StreamUrl

log = logging.getLogger(__name__)


class Source(ABC):
    """A new kind implements `open` and `frames`, and is listed in `opening.KINDS`."""

    live = False
    stills = False  # Its pictures are independent of each other.
    takes_fps = False  # It has no times of its own.
    software_only = False  # No decoder on a GPU can read it.
    place_prefix = ""  # It goes before each damaged place, to name one file of several.
    expected_frames: int | None = None
    first_frame: Rect | None = None  # It is set where all frames are likely to have this size.
    path: Path | None = None
    fingerprint: str | None = None
    files: Sequence[Path] = ()
    end_s = math.inf  # It is set only where it is known for sure.
    interval_s = 1 / 25
    pixel_aspect = 1.0  # It is that of the upright frame.
    reconnects = 0
    trouble: str | None = None  # Why a live feed gives no frames at present, in a few words.
    gpu: str | None = None  # NVDEC decodes on this device.

    def __init__(self, label: str, decoder: str) -> None:
        self.label = label  # It is safe to show and to store.
        self.decoder = decoder
        self.fallbacks: list[str] = []
        self.damage: list[str] = []
        self.errors = 0
        self._complaint: str | None = None
        self.skipped = 0  # These frames were received, but passed over to catch up.

    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> "Source | None":
        """The source at that place, or None if the place holds another kind."""
        return None

    @abstractmethod
    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        """Yields at least the `wanted` frames, in display order. Any wait ends with `stop`."""

    def is_finished(self) -> bool:
        """Is asked after the last frame until it is true. Raises if the source has grown."""
        return True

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
            self.damage.append(self.place_prefix + what)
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
