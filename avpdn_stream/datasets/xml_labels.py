"""Parses XML, and reads Pascal VOC, also as REAL-Colon and KUMC write it."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from avpdn_stream.datasets.labels import (
    POLYP,
    Label,
    LabelError,
    Size,
    check_size,
    corners,
    reading,
)


def read_voc(path: Path, size: Size, *, one_class: bool = False) -> list[Label]:
    root, lines = parse_xml(path)
    with reading(path, lines[root]):
        if root.tag != "annotation":
            raise ValueError(f"expected <annotation>, not <{root.tag}>")
    for stated in root.findall("size"):
        with reading(path, lines[stated]):
            check_size(_text(stated, "width"), _text(stated, "height"), size)
    labels = []
    for thing in root.iter("object"):
        with reading(path, lines[thing]):
            if (box := thing.find("bndbox")) is None:
                raise KeyError("bndbox")
            if not (name := POLYP if one_class else _text(thing, "name")):
                raise KeyError("name")
        with reading(path, lines[box]):
            edges = {edge.tag: edge.text for edge in box}
            xyxy = corners([edges[tag] for tag in ("xmin", "ymin", "xmax", "ymax")], size)
        lesion, hard = _text(thing, "unique_id") or None, _text(thing, "difficult") == "1"
        labels.append(Label(xyxy, name, lesion, hard))
    return labels


def _text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def parse_xml(path: Path) -> tuple[Element, dict[Element, int]]:
    """Also returns each element's line, which ElementTree's own parser forgets."""
    parser, builder, lines = expat.ParserCreate(), TreeBuilder(), {}

    def start(tag: str, attributes: Any) -> None:
        lines[builder.start(tag, attributes)] = parser.CurrentLineNumber

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        cause = str(error).partition(": line")[0]
        raise LabelError(f"{path}, line {parser.CurrentLineNumber}: not XML: {cause}") from error
    finally:
        parser.StartElementHandler = None  # This breaks a cycle that would keep each parser alive.
    return builder.close(), lines
