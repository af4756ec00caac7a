"""Writing files without losing what is there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from avpdn_stream.errors import UsageError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft path, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: Path, *, overwrite: bool) -> None:
    """Refuses an output before any work is spent on it."""
    if path.is_dir():
        raise UsageError(f"{path}: is a folder, not a file to write")
    if path.is_file() and not overwrite:
        raise UsageError(f"{path}: exists; give --overwrite to replace it")
