"""A recording played over and over: as fast as it is taken, or at its own rate like a camera."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from threading import Event

from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.picture import Picture
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.decoder_choice import choose_decoder
from avpdn_stream.video.sources.opening import open_source


class Replay(Source):
    def __init__(
        self, path: Path, decoder: str, device: str, *, phase: float | None = None
    ) -> None:
        """With a `phase`, a share of the time between frames, it is live."""
        inner = open_source("0", path, fps=None)
        inner.live = self.live = phase is not None
        self.inner = inner = choose_decoder(inner, decoder, device)
        super().__init__(inner.label, inner.decoder)
        self.stills, self.interval_s, self.phase = inner.stills, inner.interval_s, phase or 0.0

    def preview(self) -> Iterable[Picture]:
        return () if self.live else self.inner.preview()

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        index, due = 0, None
        while not stop.is_set():
            first = index
            with closing(self.inner.frames(stop)) as frames:
                for frame in frames:
                    self.decoder = self.inner.decoder
                    time_s = None if self.stills else index * self.interval_s
                    yield Result.of(frame.picture, index, time_s, frame.file, due)
                    index += 1
                    if self.live:  # the next is decoded only once a camera would have sent it
                        due = (
                            due or time.monotonic() + self.phase * self.interval_s
                        ) + self.interval_s
                        stop.wait(due - time.monotonic())
            if index == first and not stop.is_set():
                raise SourceError(f"{self.label}: none of its frames can be decoded")
