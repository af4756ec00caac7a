"""Packages that only some commands need."""

import re
import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec

from avpdn_stream.errors import AvpdnError


def require_extra(extra: str) -> None:
    """Each package of an extra is imported under its own name."""
    marker = re.compile(rf"(([\w-]+).*?) ?; extra == .{extra}.$")
    listed = filter(None, map(marker.match, requires("avpdn-stream") or ()))
    if missing := [match[1] for match in listed if find_spec(match[2]) is None]:
        command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        raise AvpdnError(f"this needs the {extra} extra; install it with: {command}")
