"""The first signal asks for a clean stop; a second one is fatal."""

import signal
import sys
import time
from collections.abc import Callable
from types import FrameType


class Signals:
    def __init__(self) -> None:
        self.received = 0
        self.on_first: Callable[[], None] = lambda: sys.exit(128 + self.received)
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            # nohup ignores SIGHUP on purpose.
            if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
                signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # timeout(1) and process groups deliver one signal twice, which is no second request.
        if not self.received:
            self.received, self.when = number, time.monotonic()
            self.on_first()
        elif time.monotonic() - self.when > 0.5:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
