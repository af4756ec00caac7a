"""Writing files without losing what is there."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from avpdn_stream.errors import UsageError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path for a file or folder, which takes the place of `path` if the block succeeds."""
    if (path.exists() and not (path.is_file() or path.is_dir())) or str(path) == "-":
        raise UsageError(f"{path}: this output must be a file, not a stream or a device")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        os.replace(draft, path)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)


def check_folder(path: Path) -> None:
    """Whether a file could be made at `path`, folders and all."""
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not (os.access(nearest, os.W_OK) and (nearest == path or nearest.is_dir())):
        raise UsageError(f"{path}: cannot be written, because of {nearest}")


def check_output(path: Path, *, overwrite: bool) -> None:
    """Refuses an output before any work is spent on it."""
    check_folder(path)
    if path.is_dir():
        raise UsageError(f"{path}: is a folder, not a file to write")
    if path.is_file() and not overwrite:
        raise UsageError(f"{path}: exists; give --overwrite to replace it")


def printable(name: str) -> str:
    """A file name from an old share may hold bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def fingerprint(path: Path) -> str:
    """Of the size and of samples all through: quick, and enough to tell recordings apart."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for sample in range(16):
            file.seek(sample * size // 16)
            digest.update(file.read(1 << 16))
    return digest.hexdigest()
