"""Failures that have a cause the user can act on, and the wording of their messages."""


class AvpdnError(Exception):
    """The job failed."""


class SourceError(AvpdnError):
    """A source cannot be read."""


class UsageError(AvpdnError):
    """The request itself is wrong."""


def one_line(error: BaseException | str) -> str:
    """The start of a library's error, which may run to pages."""
    return " ".join(str(error).split())[:200] or type(error).__name__


def several(count: int, thing: str) -> str:
    return f"{count} {thing}" + "s" * (count != 1)
