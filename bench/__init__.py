"""Measurements. Run each from the repository's root, on an idle machine: `python -m bench.NAME`.

Wheels that `bench.pack` has fetched for this version of Python are unpacked and put on the path.
"""

import os
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
WHEELS, UNPACKED = ROOT / ".wheels", ROOT / "build" / "unpacked-wheels"


def _use_wheels(folder):
    if not (site := UNPACKED / folder.name).exists():
        UNPACKED.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=UNPACKED))
        for path in folder.glob("*.whl"):
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(draft)
        draft.rename(site)
    sys.path.insert(0, str(site))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(site), os.getenv("PYTHONPATH"))))


if (_folder := WHEELS / f"{sys.version_info.major}.{sys.version_info.minor}").is_dir():
    _use_wheels(_folder)
