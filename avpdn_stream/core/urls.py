"""URLs of streams, whose secrets must reach the server and nothing else."""

import os
import re
from dataclasses import dataclass, field
from typing import ClassVar, Self
from urllib.parse import quote, urlsplit

from avpdn_stream.core.errors import STREAM_SCHEMES, UsageError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_AS_A_PATH = re.compile(rf"(^|=)({STREAM_SCHEMES}):/", re.IGNORECASE)  # `Path` drops one slash.
# Some cameras take the password in the path, as in /user=admin&password=secret&channel=1.
_SECRET_IN_PATH = re.compile(r"(pass|pw|token|key|secret|auth)\w*=.*", re.IGNORECASE | re.DOTALL)


def is_url(text: str) -> bool:
    return "://" in text or bool(_VARIABLE.fullmatch(text) or _AS_A_PATH.search(text))


@dataclass(frozen=True)
class StreamUrl:
    schemes: ClassVar[tuple[str, ...]] = (
        "rtsp",
        "rtsps",
        "srt",
        "udp",
        "rtmp",
        "rtmps",
        "http",
        "https",
    )

    shown: str  # It has no user, password, query or stream key.
    secret: str = field(repr=False)

    @property
    def scheme(self) -> str:
        return self.shown.partition(":")[0]

    @classmethod
    def parse(cls, text: str) -> Self:
        """`${NAME}` stands for that environment variable. No error repeats any of the URL."""
        if whole := _VARIABLE.fullmatch(text):
            text = _from_environment(whole)
        if not text.lower().startswith(starts := tuple(f"{each}://" for each in cls.schemes)):
            raise UsageError(
                f"a URL must start with {', '.join(starts[:-1])} or {starts[-1]}, after any NAME="
            )
        shown = _without_secrets(text)
        if shown is None:
            raise UsageError(
                "a URL's host or port cannot be made out; "
                "percent-encode a password (%40 for @, %23 for #, %2F for /, %3F for ?), "
                "or put it in the environment and write ${NAME}"
            )
        return cls(shown, _expanded(text))


class RtspUrl(StreamUrl):
    """Annotated video can be published only to these."""

    schemes = ("rtsp", "rtsps")


def _expanded(text: str) -> str:
    """Values are percent-encoded in the user, the password and the query, and nowhere else."""

    def expand(part: str, safe: str | None = None) -> str:
        if safe is None:
            return _VARIABLE.sub(_from_environment, part)
        return _VARIABLE.sub(lambda match: quote(_from_environment(match), safe), part)

    parts = urlsplit(text, allow_fragments=False)
    credentials, at, host = parts.netloc.rpartition("@")
    netloc = expand(credentials, "" if ":" in credentials else ":") + at + expand(host)
    return parts._replace(
        netloc=netloc, path=expand(parts.path), query=expand(parts.query, "")
    ).geturl()


def _without_secrets(text: str) -> str | None:
    try:
        parts = urlsplit(text)
        if "${" not in parts.netloc.rpartition("@")[2]:
            _ = parts.port
    except ValueError:
        return None
    # A later @ means that a bare / ? or # has cut the password short, and part of it would show.
    listens = parts.scheme in ("udp", "srt")  # With no host, that is on every interface.
    if not (parts.hostname or listens) or "@" in parts.path + parts.fragment + parts.query * (
        "@" not in parts.netloc
    ):
        return None
    path = _SECRET_IN_PATH.sub(r"\1=...", parts.path)
    if parts.scheme.startswith("rtmp"):  # The stream key follows the application's name.
        path = re.sub(r"^(/[^/]+/).+", r"\1...", path)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"


def _from_environment(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise UsageError(f"a URL needs the environment variable {match[1]}, which is not set")
    return os.environ[match[1]]
