"""What the commands show on standard error."""

import logging
import sys
import time
from contextlib import suppress
from typing import Any


class _AboveProgress(logging.Handler):
    timed = False

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(record.created)) * self.timed
        with suppress(OSError):  # a closed terminal must not stop a run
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
