"""Files that are slow to make and safe to delete."""

import atexit
import errno
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from filelock import FileLock

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import replacing

PACKAGES = ("avpdn-stream", "torch", "timm", "triton", "openvino", "av", "nvidia-dali-cuda130")
_NEARLY_FULL = 64 << 20  # With fewer free bytes, any failure may be for want of room.

log = logging.getLogger(__name__)
_full: set[Path] = set()


def cached(name: str, key: object, make: Callable[[Path], None]) -> Path:
    """The file that `make` writes. Of several processes, one makes it and the rest wait.

    If the cache is full or cannot be written, the file lasts only as long as this process.
    """
    digest = hashlib.sha256(repr((key, _code_digest())).encode()).hexdigest()[:20]
    name = str(Path(name).with_stem(f"{Path(name).stem}-{digest}"))
    for folder in _folders():
        if os.path.exists(path := folder / name):
            return path
        if folder in _full or not os.access(folder, os.W_OK):
            continue
        try:
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    with replacing(path) as draft:
                        make(draft)
            return path
        except Exception as error:  # A library or a subprocess reports a full disk in its own way.
            said = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
            if not said and shutil.disk_usage(folder).free > _NEARLY_FULL:
                raise
            log.warning("%s is short of room, so this run goes on without it", folder)
            _full.add(folder)
    raise AvpdnError(f"there is no room for {name}; set AVPDN_CACHE to another disk")


@cache
def versions(*packages: str) -> dict[str, str]:
    """The versions of those that are installed. None of them is imported."""
    found = {}
    for package in packages:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found


def _folders() -> Iterator[Path]:
    """The cache, and then temporary folders. The last is in memory, as /tmp may share its disk."""
    if not (folder := os.environ.get("AVPDN_CACHE")):
        from platformdirs import user_cache_dir  # A bare GPU host does not have it.

        folder = user_cache_dir("avpdn-stream")
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    yield Path(folder)
    yield from filter(None, map(_temporary_folder, (None, "/dev/shm")))


@cache
def _temporary_folder(parent: str | None) -> Path | None:
    try:
        folder = tempfile.mkdtemp(prefix="avpdn-stream-", dir=parent)
    except OSError:
        return None
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def _code_digest() -> str:
    """Installs from git share a version number, so the model's code itself is part of each key."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("model/*.py"), *package.glob("engine/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
