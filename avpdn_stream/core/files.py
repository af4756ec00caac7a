"""Finding, recognising and safely replacing files."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from avpdn_stream.core.errors import UsageError

STANDARD_OUTPUT = "-"
VIDEO_SUFFIXES = frozenset(
    """.mp4 .m4v .mov .mkv .webm .avi .ts .mts .m2ts .m2t .mpg .mpeg .m2v .vob .mxf .wmv .asf .flv
    .dv .3gp .ogv .h264 .264 .h265 .265 .hevc .mjpeg .mjpg""".split()  # noqa: SIM905
)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path for a file or folder, which takes the place of `path` if the block succeeds."""
    if (path.exists() and not (path.is_file() or path.is_dir())) or str(path) == STANDARD_OUTPUT:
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


def is_file_output(path: Path) -> bool:
    """Whether writing there gives a plain file, and not standard output, a pipe or a device."""
    stream = str(path) == STANDARD_OUTPUT or (path.exists() and not path.is_file())
    return not stream and path.parent not in (Path("/dev"), Path("/dev/fd"))


def check_folder(path: Path) -> None:
    """Raises unless a file could be made at `path`, with any folders that it needs."""
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not (os.access(nearest, os.W_OK) and (nearest == path or nearest.is_dir())):
        raise UsageError(f"{path}: cannot be written, because of {nearest}")


def check_outputs(outputs: Iterable[Path], inputs: Sequence[Path] = (), *, overwrite: bool) -> None:
    """Refuses outputs that cannot or must not be written, before any work is spent on them."""
    seen = set()
    for path in outputs:
        if path.resolve() in seen:
            raise UsageError(f"{path}: two outputs would both be written there")
        seen.add(path.resolve())
        if str(path) == STANDARD_OUTPUT:
            continue
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise UsageError(f"{path}: is an input of this run, so it cannot be an output")
        check_folder(path)
        if path.is_dir():
            raise UsageError(f"{path}: is a folder, not a file to write")
        if path.is_file() and not overwrite:
            raise UsageError(f"{path}: exists; give --overwrite to replace it")


def printable(name: str) -> str:
    """A file name from an old share may hold bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def fingerprint(path: Path) -> str:
    """Hashes the size and 16 samples, which is quick and enough to tell recordings apart."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for sample in range(16):
            file.seek(sample * size // 16)
            digest.update(file.read(1 << 16))
    return digest.hexdigest()


_KEPT_BY_THE_SYSTEM = {
    *("@eaDir", "#recycle", "#snapshot"),
    *("$RECYCLE.BIN", "System Volume Information", "__MACOSX"),
}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _KEPT_BY_THE_SYSTEM


def loops_back(folder: Path) -> bool:
    """Whether it is a link to a folder that the walk is already in."""
    if not folder.is_symlink():
        return False
    way = Path(os.path.abspath(folder)).parents  # This removes `..` without following links.
    return any(above.resolve().is_relative_to(folder.resolve()) for above in way)
