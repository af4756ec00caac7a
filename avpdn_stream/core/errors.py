"""Failures that have a cause the user can act on, and the wording of their messages."""

import re

STREAM_SCHEMES = "rtsps?|rtmps?|https?|srt|udp"
_IN_URL = r"(?:(?![:;,] )[^\s'\"])*"
# A URL may have lost a slash to `Path`, or its scheme to a slip of the hand.
_SECRETS = (
    (re.compile(r"(\w:/+)[^\s/:]*:(?:(?!://).)*@"), r"\1"),
    (re.compile(rf"\b((?:{STREAM_SCHEMES}):/+)\S*@", re.IGNORECASE), r"\1"),
    (re.compile(r"[^\s:/\\'\"(=]+:[^\s/\\]*@"), "...@"),
    (re.compile(rf"\b((?:rtsps?|rtmps?|srt|udp):/[^\s?]*\?){_IN_URL}", re.IGNORECASE), r"\1..."),
    (re.compile(rf"\b(rtmps?:/+[^\s/]+/[^\s/]+/){_IN_URL}", re.IGNORECASE), r"\1..."),
    (re.compile(rf"(\w:/\S*?(?:pass|pw|secret|auth)\w*=){_IN_URL}", re.IGNORECASE), r"\1..."),
)


def masked(text: str) -> str:
    """The text without the credentials of any URL in it.

    Every `AvpdnError` passes through here, and so does all that a command writes to standard error.
    """
    for secret, replacement in _SECRETS:
        text = secret.sub(replacement, text)
    return text


class AvpdnError(Exception):
    """The job failed."""

    def __init__(self, message: object = "") -> None:
        super().__init__(masked(str(message)))


class SourceError(AvpdnError):
    """A source cannot be read."""


class UsageError(AvpdnError):
    """The request itself is wrong."""


def one_line(error: BaseException | str) -> str:
    """The start of a library's error, which may run to pages."""
    return " ".join(masked(str(error)).split())[:200] or type(error).__name__


def several(count: int, thing: str) -> str:
    return f"{count} {thing}" + "s" * (count != 1)
