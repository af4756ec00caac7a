"""Writes a page from a template that escapes every value. The page needs no other file."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from avpdn_stream.core.errors import several
from avpdn_stream.core.files import printable, replacing

_SCRIPT = files("avpdn_stream.results.report").joinpath("templates/page.js").read_text("utf-8")


def clock(seconds: float, *, tenths: bool = False) -> str:
    """Formats a time as a video player does, such as 3:07 or 1:02:03."""
    minutes, rest = divmod(int(seconds * 10 + 1e-6), 600)
    head = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{head}:{rest // 10:02}" + f".{rest % 10}" * tenths


def words(text: str) -> list[str]:
    """Splits a text or a file's name at the places where a line may break. A date stays whole."""
    return re.split(r"(?<=[/_ ])(?=[^/_ ])|(?<=-)(?=[^\W\d])", text)


_TEMPLATES = Environment(
    loader=PackageLoader("avpdn_stream.results.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(clock=clock, several=several, words=words)
# The page's policy lets only the script with this hash run.
_TEMPLATES.globals.update(
    script=_SCRIPT, script_hash=base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
)


def write_page(out: Path, template_name: str, **context: object) -> None:
    """An earlier page stays until the new one is whole. `base.html` needs a `title`."""
    page = _TEMPLATES.get_template(template_name).render(context)
    with replacing(out) as draft:
        draft.write_text(printable(page), encoding="utf-8")


def is_our_page(path: Path) -> bool:
    """Every version has ended its pages with this sentence."""
    return path.is_file() and b"avpdn-stream is research software" in path.read_bytes()[-300:]


def pictures_on(path: Path) -> int:
    return path.read_bytes().count(b'src="data:image/jpeg') if path.is_file() else 0
