"""What the commands show on standard error."""

import logging
import sys
import time
from contextlib import suppress
from typing import Any, TextIO

from avpdn_stream.core.errors import masked


class _Masking:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(masked(text) if isinstance(text, str) else text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def mask_passwords() -> None:
    """Keeps them out of the log, click's usage errors, warnings and tracebacks alike."""
    if sys.stderr and not isinstance(sys.stderr, _Masking):
        sys.stderr = _Masking(sys.stderr)


class _AboveProgress(logging.Handler):
    timed = False

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(record.created)) * self.timed
        with suppress(OSError):  # A closed terminal must not stop a run.
            tqdm.write(when + level + record.getMessage(), file=sys.stderr)


def show_log() -> None:
    log = logging.getLogger("avpdn_stream")
    log.handlers, log.propagate = [_AboveProgress()], False
    log.setLevel(logging.INFO)


def show_times_in_log() -> None:
    _AboveProgress.timed = True


def progress_bar(*steps: Any, **options: Any) -> Any:
    """A tqdm bar that shows only on a terminal."""
    from tqdm import tqdm

    return tqdm(*steps, disable=None, leave=False, dynamic_ncols=True, **options)
