"""The files that ship with the package, and the optional packages that are installed."""

import re
import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries these folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent

PRESETS = _ROOT / "models" / "presets"
RECIPES = _ROOT / "models" / "recipes"
SHIPPED_WEIGHTS = {n: _ROOT / "models" / f"{n}.safetensors" for n in ("avpdn-lite", "avpdn-nano")}
DEFAULT_WEIGHTS = SHIPPED_WEIGHTS["avpdn-lite"]


def find_weights(name_or_path: str | Path | None) -> Path:
    """Shipped weights go by name. With none, or with `shipped`, they are the default ones."""
    if name_or_path in (None, "shipped"):
        return DEFAULT_WEIGHTS
    return SHIPPED_WEIGHTS.get(str(name_or_path)) or Path(str(name_or_path)).expanduser()


def require_extra(extra: str) -> None:
    """Raises unless the extra's packages, each imported under its own name, are installed."""
    marker = re.compile(rf"(([\w-]+)[^; ]*) ?;.*extra == .{extra}.$")
    listed = filter(None, map(marker.match, requires("avpdn-stream") or ()))
    if missing := [match for match in listed if find_spec(match[2]) is None]:
        if "python_version" in missing[0].string and sys.version_info >= (3, 15):
            name = missing[0][2].title()
            raise AvpdnError(f"{name} is missing: it has no build for this Python, but 3.14 has it")
        command = shlex.join([sys.executable, "-m", "pip", "install", *(m[1] for m in missing)])
        raise AvpdnError(f"this needs the {extra} extra; install it with: {command}")
