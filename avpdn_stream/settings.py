"""Every setting of a run, defined once for the flags, pipeline files and the Python API."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from avpdn_stream.errors import UsageError
from avpdn_stream.video.selection import Selection


class Kind(Protocol):
    @property
    def metavar(self) -> str: ...

    def parse(self, value: Any) -> Any:
        """Takes a flag's text or a value of the right type. A ValueError says what it wants."""


def suggest(wrong: str, right: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(wrong.lower(), list(right), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""


class Choice(NamedTuple):
    words: tuple[str, ...]
    pattern: str = "(?!)"  # of other values that are allowed
    pattern_metavar: tuple[str, ...] = ()

    @property
    def metavar(self) -> str:
        return "|".join(self.words + self.pattern_metavar)

    def parse(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        text = "".join(str(value).lower().split())
        if text in self.words or re.fullmatch(self.pattern, text):
            return text
        raise ValueError(f"must be {self.metavar}, not {value!r}{suggest(text, self.words)}")


class Number(NamedTuple):
    metavar: str
    low: float
    high: float

    def parse(self, value: Any) -> float:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not self.low <= number <= self.high:
            raise ValueError(f"must be a number from {self.low:g} to {self.high:g}, not {value!r}")
        return number


class Time(NamedTuple):
    metavar: str = "[[H:]M:]S"

    def parse(self, value: Any) -> float:
        if not re.fullmatch(r"(\d+:){0,2}\d*\.?\d+", str(value)):
            raise ValueError(f"must be seconds or a time like 12:30.5, not {value!r}")
        return sum(float(part) * 60**n for n, part in enumerate(reversed(str(value).split(":"))))


class Count(NamedTuple):
    metavar: str = "N"

    def parse(self, value: Any) -> int:
        if not str(value).isdecimal() or int(value) < 1:
            raise ValueError(f"must be a whole number from 1, not {value!r}")
        return int(value)


class Place(NamedTuple):
    metavar: str
    several: bool = False

    def parse(self, value: Any) -> str | tuple[str, ...]:
        listed = value if self.several and isinstance(value, list | tuple) else [value]
        if not all(isinstance(each, str | Path) and str(each) for each in listed):
            raise ValueError("must be a path, in quotes")  # the value may hold a password
        return tuple(map(str, listed)) if self.several else str(value)


class Address(NamedTuple):
    metavar: str = "[HOST:]PORT"

    def parse(self, value: Any) -> str:
        host, _, port = str(value).rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise ValueError(f"must be PORT or HOST:PORT, not {value!r}")
        return f"{host or '127.0.0.1'}:{port}"


class Switch(NamedTuple):
    metavar: str = ""

    def parse(self, value: Any) -> bool:
        if not isinstance(value, bool):
            raise ValueError(f"must be true or false, without quotes, not {value!r}")
        return value


class About(NamedTuple):
    key: str  # in a pipeline file: section.name
    kind: Kind
    help: str


def _setting(default: Any, key: str, kind: Kind, help: str, *, shown: bool = True) -> Any:
    return field(default=default, repr=shown, metadata={"about": About(key, kind, help)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the flag of the same name, and takes what the flag takes."""

    roi: str | tuple[int, int, int, int] = _setting(
        "auto",
        "decode.roi",
        Choice(("auto", "full"), r"\d+,\d+,\d+,\d+", ("X1,Y1,X2,Y2",)),
        "The part of the frame that shows the endoscope's picture.",
    )
    fps: float | None = _setting(
        None,
        "decode.fps",
        Number("RATE", 0.001, 10000),
        "Read a folder's images as the frames of one video, at this rate.",
    )
    start: float | str | None = _setting(
        None, "decode.start", Time(), "Begin at this time. Frames keep their numbers and times."
    )
    end: float | str | None = _setting(None, "decode.end", Time(), "Stop before this time.")
    every: int = _setting(
        1, "decode.every", Count(), "Examine only frames whose number is a multiple of N."
    )
    decoder: str = _setting(
        "auto", "decode.decoder", Choice(("auto", "dali", "nvdec", "pyav")), "The video decoder."
    )
    rtsp_transport: str = _setting(
        "tcp", "decode.rtsp_transport", Choice(("tcp", "udp")), "How live feeds are received."
    )
    weights: str | Path | None = _setting(
        None, "detect.weights", Place("PATH"), "A weights file, in place of the shipped avpdn-lite."
    )
    threshold: float | None = _setting(
        None,
        "detect.threshold",
        Number("SCORE", 0, 1),
        "The lowest score written and drawn. By default, the weights' own threshold.",
    )
    device: str = _setting(
        "auto",
        "detect.device",
        Choice(("auto", "cpu", "cuda"), r"cuda:\d+", ("cuda:N",)),
        "auto takes a GPU if there is one.",
    )
    engine: str = _setting(
        "auto",
        "detect.engine",
        Choice(("auto", "cuda-graph", "openvino", "eager")),
        "What runs the model. eager is the slow reference.",
    )
    precision: str = _setting(
        "auto",
        "detect.precision",
        Choice(("auto", "fp32", "bf16", "fp16", "int8")),
        "auto is fp16 on a GPU; on the CPU, the first of int8, bf16 and fp32 that it can use.",
    )
    alert_threshold: float | None = _setting(
        None,
        "track.alert_threshold",
        Number("SCORE", 0.01, 1),
        "The score that counts towards confirming a track. By default, the weights' own threshold.",
    )
    confirm_s: float = _setting(
        0.2,
        "track.confirm_s",
        Number("SECONDS", 0, 3600),
        "How long a polyp must be seen before it is confirmed.",
    )
    hold_s: float = _setting(
        1.0, "track.hold_s", Number("SECONDS", 0, 3600), "How long a track outlives its last box."
    )
    annotate: str | Path | Sequence[str | Path] = _setting(
        (),
        "annotate.to",
        Place("FILE.mp4|URL", several=True),
        "Write the video with its boxes to a file, or publish it to an rtsp:// URL. Repeatable.",
        shown=False,
    )
    view: int | str | None = _setting(
        None, "annotate.view", Address(), "Serve a live page; on loopback unless HOST is given."
    )
    out: str | Path | None = _setting(
        None, "sinks.out", Place("FILE"), "One JSON line per frame; - for standard output."
    )
    events: str | Path | None = _setting(
        None, "sinks.events", Place("FILE"), "One JSON line per confirmed sighting."
    )
    metrics_port: int | str | None = _setting(
        None,
        "sinks.metrics_port",
        Address(),
        "Serve /metrics and /healthz; on loopback unless HOST is given.",
    )
    overwrite: bool = _setting(False, "sinks.overwrite", Switch(), "Replace existing outputs.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, parse_setting(each.name, value, each.name))

    @property
    def selection(self) -> Selection:
        return Selection(
            float(self.start or 0), float("inf" if self.end is None else self.end), self.every
        )

    @property
    def annotate_targets(self) -> tuple[str, ...]:
        assert isinstance(self.annotate, tuple)
        return self.annotate


ABOUT: dict[str, About] = {each.name: each.metadata["about"] for each in fields(Settings)}


def parse_setting(name: str, value: Any, called: str) -> Any:
    try:
        return ABOUT[name].kind.parse(value)
    except ValueError as error:
        raise UsageError(f"{called} {error}") from None
