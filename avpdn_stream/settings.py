"""Every setting, defined once for the flags, pipeline files and the Python API.

pydantic checks the values. It is imported on first use, so that `--help` stays quick.
"""

import difflib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.urls import is_url

SLACK_S = 1e-6  # Times are rounded to this.


@dataclass(frozen=True)
class Selection:
    """The frames that `--start`, `--end` and `--every` leave."""

    start_s: float = 0.0
    end_s: float = math.inf  # This is the first time that is left out.
    every: int = 1

    @property
    def timed(self) -> bool:
        return self.start_s > 0 or self.end_s < math.inf

    def holds(self, index: int, time_s: float | None) -> bool:
        return index % self.every == 0 and (time_s or 0) >= self.start_s - SLACK_S

    def ends_before(self, time_s: float | None) -> bool:
        return (time_s or 0) >= self.end_s - SLACK_S

    def count(self, frames: int, interval_s: float) -> int:
        """An estimate, for a progress bar."""
        within = min(frames, self.end_s / interval_s) - self.start_s / interval_s
        return math.ceil(max(1, round(within)) / self.every)


EVERYTHING = Selection()


def suggest(wrong: str, right: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(wrong.lower(), list(right), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""


@dataclass(frozen=True)
class Kind:
    """What a setting takes, as a flag's text or as a value."""

    metavar: str
    wanted: str  # It completes "must be". In it, {} stands for the wrong value.
    type: Any
    constraints: dict[str, Any] = field(default_factory=dict)  # For pydantic's Field.
    before: Callable[[Any], Any] = str
    after: Callable[[Any], Any] = lambda value: value
    several: bool = False

    @cached_property
    def _validate(self) -> Callable[[Any], Any]:
        from pydantic import Field, TypeAdapter

        constrained: Any = Annotated[self.type, Field(**self.constraints)]
        return TypeAdapter(constrained).validate_python

    def parse(self, value: Any) -> Any:
        """Raises a ValueError that says what is wanted."""
        try:
            return self.after(self._validate(self.before(value)))
        except (TypeError, ValueError):
            hint = suggest(str(value), self.metavar.split("|")) * (self.before is _word)
            raise ValueError(f"must be {self.wanted.format(repr(value))}{hint}") from None


_A_PATH = "a path, in quotes"  # The message leaves out the value, which may hold a password.


def _word(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return "".join(text.lower().split())


def _choice(words: tuple[str, ...], pattern: str = "", pattern_metavar: str = "") -> Kind:
    metavar, allowed = ("|".join(filter(None, (*words, n))) for n in (pattern_metavar, pattern))
    return Kind(metavar, f"{metavar}, not {{}}", str, {"pattern": f"^({allowed})$"}, _word)


def _number(metavar: str, low: float, high: float) -> Kind:
    return Kind(
        metavar, f"a number from {low:g} to {high:g}, not {{}}", float, {"ge": low, "le": high}
    )


def _place(metavar: str) -> Kind:
    return Kind(metavar, f"{_A_PATH}, and not a URL", Any, before=partial(_path, or_url=False))


def _path(value: Any, *, or_url: bool = True) -> str:
    if value == "" or (is_url(os.fspath(value)) and not or_url):
        raise ValueError
    return os.fspath(value)


def _places(metavar: str) -> Kind:
    def each(value: Any) -> Any:
        return map(_path, value if isinstance(value, list | tuple) else [value])

    return Kind(metavar, _A_PATH, Any, before=each, after=tuple, several=True)


def _seconds(text: str) -> float:
    return sum(float(part) * 60**n for n, part in enumerate(reversed(text.split(":"))))


def _host_and_port(value: Any) -> tuple[str, str]:
    host, _, port = str(value).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError
    return host or "127.0.0.1", port


TIME = Kind(
    "[[H:]M:]S",
    "seconds or a time like 12:30.5, not {}",
    str,
    {"pattern": r"^(\d+:){0,2}\d*\.?\d+$"},
    after=_seconds,
)
SWITCH = Kind("", "true or false, without quotes, not {}", bool, {"strict": True}, lambda v: v)
_COUNT = Kind("N", "a whole number from 1, not {}", int, {"ge": 1})
_ADDRESS = Kind("[HOST:]PORT", "PORT or HOST:PORT, not {}", Any, {}, _host_and_port, ":".join)


class About(NamedTuple):
    key: str  # Its name in a pipeline file: section.name
    kind: Kind
    help: str


def _setting(default: Any, key: str, kind: Kind, help: str, *, shown: bool = True) -> Any:
    return field(default=default, repr=shown, metadata={"about": About(key, kind, help)})


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Which model runs, and how. They are fixed once a `Detector` has loaded it."""

    weights: str | Path | None = _setting(
        None,
        "detect.weights",
        _place("NAME|PATH"),
        "avpdn-lite (the default), the faster avpdn-nano, or a weights file.",
    )
    device: str = _setting(
        "auto",
        "detect.device",
        _choice(("auto", "cpu", "cuda"), r"cuda:\d+", "cuda:N"),
        "auto takes a GPU if there is one.",
    )
    engine: str = _setting(
        "auto",
        "detect.engine",
        _choice(("auto", "cuda-graph", "openvino", "eager")),
        "What runs the model. eager is the slow reference.",
    )
    precision: str = _setting(
        "auto",
        "detect.precision",
        _choice(("auto", "fp32", "bf16", "fp16", "int8")),
        "auto is fp16 on a GPU; on the CPU, the first of int8, bf16 and fp32 that it can use.",
    )

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is not each.default:
                object.__setattr__(self, each.name, parse_setting(each.name, value, each.name))


@dataclass(frozen=True, kw_only=True)
class Settings(ModelSettings):
    """The settings of a run. Each field is the flag of the same name, and takes what that takes."""

    roi: str | tuple[int, int, int, int] = _setting(
        "auto",
        "decode.roi",
        _choice(("auto", "full"), r"\d+,\d+,\d+,\d+", "X1,Y1,X2,Y2"),
        "The part of the frame that shows the endoscope's picture.",
    )
    fps: float | None = _setting(
        None,
        "decode.fps",
        _number("RATE", 0.001, 10000),
        "Read a folder's images, or other frames without times, as one video at this rate.",
    )
    join: bool = _setting(
        False,
        "decode.join",
        SWITCH,
        "Read the files, or a folder's videos, as the segments of one recording.",
    )
    start: float | str | None = _setting(
        None, "decode.start", TIME, "Begin at this time. Frames keep their numbers and times."
    )
    end: float | str | None = _setting(None, "decode.end", TIME, "Stop before this time.")
    every: int = _setting(
        1, "decode.every", _COUNT, "Examine only frames whose number is a multiple of N."
    )
    decoder: str = _setting(
        "auto", "decode.decoder", _choice(("auto", "dali", "nvdec", "pyav")), "The video decoder."
    )
    rtsp_transport: str = _setting(
        "tcp", "decode.rtsp_transport", _choice(("tcp", "udp")), "How RTSP feeds are received."
    )
    ca_file: str | Path | None = _setting(
        None,
        "decode.ca_file",
        _place("FILE.pem"),
        "Trust this certificate for encrypted feeds: a camera's own, or that of its authority.",
    )
    capture_size: str = _setting(
        "auto",
        "decode.capture_size",
        _choice(("auto",), r"\d+x\d+", "WIDTHxHEIGHT"),
        "A capture card's frame size. auto is the largest fluent one up to full HD.",
    )
    capture_rate: float | None = _setting(
        None,
        "decode.capture_rate",
        _number("RATE", 1, 1000),
        "A capture card's frames per second. By default, the highest up to 30.",
    )
    capture_format: str = _setting(
        "auto",
        "decode.capture_format",
        _choice(
            ("auto", "yuv420p", "nv12", "yuyv422", "uyvy422", "rgb24", "bgr24", "mjpeg", "h264")
        ),
        "A capture card's pixel format. auto prefers an uncompressed one.",
    )
    threshold: float | None = _setting(
        None,
        "detect.threshold",
        _number("SCORE", 0, 1),
        "The lowest score written and drawn. By default it is the weights' own threshold, and a "
        "confirmed track keeps its box through weaker frames.",
    )
    alert_threshold: float | None = _setting(
        None,
        "track.alert_threshold",
        _number("SCORE", 0.01, 1),
        "The score that counts towards confirming a track. By default, the weights' own threshold.",
    )
    confirm_s: float = _setting(
        0.2,
        "track.confirm_s",
        _number("SECONDS", 0, 3600),
        "How long a polyp must be seen before it is confirmed.",
    )
    hold_s: float = _setting(
        1.0, "track.hold_s", _number("SECONDS", 0, 3600), "How long a track outlives its last box."
    )
    annotate: str | Path | Sequence[str | Path] = _setting(
        (),
        "annotate.to",
        _places("FILE.mp4|URL"),
        "Write the video with its boxes to a file, or publish it to an rtsp:// URL. Repeatable.",
        shown=False,
    )
    view: int | str | None = _setting(
        None, "annotate.view", _ADDRESS, "Serve a live page; on loopback unless HOST is given."
    )
    out: str | Path | None = _setting(
        None, "sinks.out", _place("FILE"), "One JSON line per frame; - for standard output."
    )
    events: str | Path | None = _setting(
        None, "sinks.events", _place("FILE"), "One JSON line per confirmed sighting."
    )
    metrics_port: int | str | None = _setting(
        None,
        "sinks.metrics_port",
        _ADDRESS,
        "Serve /metrics and /healthz; on loopback unless HOST is given.",
    )
    overwrite: bool = _setting(False, "sinks.overwrite", SWITCH, "Replace existing outputs.")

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
MODEL_SETTINGS = tuple(each.name for each in fields(ModelSettings))


def parse_setting(name: str, value: Any, called: str) -> Any:
    try:
        return ABOUT[name].kind.parse(value)
    except ValueError as error:
        raise UsageError(f"{called} {error}") from None
