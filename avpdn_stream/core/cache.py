"""Files that are slow to make and safe to delete."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from avpdn_stream.core.files import replacing

PACKAGES = ("avpdn-stream", "torch", "timm", "triton", "openvino", "av", "nvidia-dali-cuda130")


def cached(name: str, key: object, make: Callable[[Path], None]) -> Path:
    """The file that `make` writes. Of several processes, one makes it and the rest wait."""
    digest = hashlib.sha256(repr((key, _code_digest())).encode()).hexdigest()[:20]
    path = _folder() / Path(name).with_stem(f"{Path(name).stem}-{digest}")
    if not path.exists():
        if not os.access(path.parent, os.W_OK):
            path = _temporary_folder() / path.name
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with replacing(path) as draft:
                    make(draft)
    return path


@cache
def versions(*packages: str) -> dict[str, str]:
    """Of those that are installed, without importing them."""
    found = {}
    for package in packages:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found


def _folder() -> Path:
    folder = Path(os.environ.get("AVPDN_CACHE") or user_cache_path("avpdn-stream"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # a read-only home
        return _temporary_folder()
    return folder


@cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="avpdn-stream-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def _code_digest() -> str:
    """Installs from git share a version number, so the model's code itself is part of each key."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("model/*.py"), *package.glob("engine/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
