"""Writes a page from a template that escapes every value. The page needs no other file."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from avpdn_stream.core.errors import several
from avpdn_stream.core.files import printable, replacing
from avpdn_stream.core.records import iso


def clock(seconds: float, *, tenths: bool = False) -> str:
    """Formats a time as a video player does, such as 3:07 or 1:02:03."""
    minutes, rest = divmod(int(seconds * 10 + 1e-6), 600)
    head = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{head}:{rest // 10:02}" + f".{rest % 10}" * tenths


_TEMPLATES = Environment(
    loader=PackageLoader("avpdn_stream.results.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(clock=clock, iso=iso, several=several)


def write_page(out: Path, template_name: str, **context: object) -> None:
    """An earlier page stays until the new one is whole. `base.html` needs a `title`."""
    page = _TEMPLATES.get_template(template_name).render(context)
    with replacing(out) as draft:
        draft.write_text(printable(page), encoding="utf-8")
