"""The frame of a report page: one file, with no script and nothing to fetch."""

import html
from importlib.resources import files
from pathlib import Path

from avpdn_stream.core.files import printable, replacing

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def text(value: object) -> str:
    return html.escape(printable(str(value)))


def write_page(path: Path, title: str, body: str) -> None:
    style = files(__package__).joinpath("page.css").read_text()
    with replacing(path) as draft:
        draft.write_text(
            f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{text(title)}</title>
<style>{style}</style>
<h1>{text(title)}</h1>
{body}
<footer>Found by a model, not by a person. avpdn-stream is research software, not a medical device.
</footer>
</html>
""",
            encoding="utf-8",
        )
