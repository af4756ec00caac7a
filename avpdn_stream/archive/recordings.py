"""Finds the recordings below a folder, and says where each one's results go."""

import os
from dataclasses import dataclass
from pathlib import Path

from avpdn_stream.core.files import VIDEO_SUFFIXES, is_hidden, loops_back
from avpdn_stream.video.pictures.still import natural_key


@dataclass(frozen=True)
class Recording:
    name: str  # its path below the archive
    archive: Path
    out_dir: Path

    @property
    def source(self) -> Path:
        return self.archive / self.name

    @property
    def out(self) -> Path:
        return self.out_dir / f"{self.name}.jsonl"

    @property
    def events(self) -> Path:
        return self.out_dir / f"{self.name}.events.jsonl"


def find_recordings(archive: Path, out_dir: Path) -> tuple[list[Recording], list[OSError]]:
    """Also the error of each folder that cannot be listed."""
    archive, out_dir = archive.absolute(), out_dir.absolute()
    names, errors = [], list[OSError]()
    for folder, below, files in os.walk(archive, onerror=errors.append, followlinks=True):
        here = Path(folder)
        below[:] = [n for n in below if not is_hidden(n) and not loops_back(here / n)]
        for name in files:
            if not is_hidden(name) and Path(name).suffix.lower() in VIDEO_SUFFIXES:
                names.append((here / name).relative_to(archive).as_posix())
    names.sort(key=lambda name: (natural_key(name), name))
    return [Recording(name, archive, out_dir) for name in names], errors
