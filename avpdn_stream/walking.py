"""What a walk through a user's folders passes over."""

import os
from pathlib import Path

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
    way = Path(os.path.abspath(folder)).parents  # with no `..`, whose parents are not above it
    return any(above.resolve().is_relative_to(folder.resolve()) for above in way)
