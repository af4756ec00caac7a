"""Where shipped files and the cache live."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries these folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent

PRESETS = _ROOT / "models" / "presets"
RECIPES = _ROOT / "models" / "recipes"
DEFAULT_WEIGHTS = _ROOT / "models" / "avpdn-lite.safetensors"
