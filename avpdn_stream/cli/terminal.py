"""What the commands show on standard error."""

import logging
import sys
from contextlib import suppress


class _AboveProgress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        with suppress(OSError):  # a closed terminal must not stop a run
            tqdm.write(level + record.getMessage(), file=sys.stderr)


def show_log() -> None:
    log = logging.getLogger("avpdn_stream")
    log.handlers, log.propagate = [_AboveProgress()], False
    log.setLevel(logging.INFO)
