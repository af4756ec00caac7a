"""Flags made from the fields of `Settings`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.urls import is_url
from avpdn_stream.settings import ABOUT, SWITCH, Settings, parse_setting

Command = TypeVar("Command", bound=Callable[..., Any])


class _LocalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if is_url(str(value)):  # As a path, it would put a password into the names of folders.
            name = f"{param.get_error_hint(ctx)} " if param and ctx else ""
            raise UsageError(f"{name}takes a file or a folder, not a URL")
        return super().convert(value, param, ctx)


PATH = _LocalPath(path_type=Path, readable=False)  # The library says what is wrong with a path.


def setting_options(*names: str) -> Callable[[Command], Command]:
    """Each flag's value is None unless it is given, so that a pipeline file can fill it in."""

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            command = _option(name)(command)
        return command

    return decorate


def _option(name: str) -> Callable[[Command], Command]:
    _, kind, about = ABOUT[name]
    flag, default = name.replace("_", "-"), getattr(Settings, name)
    if kind is SWITCH:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=about)

    def parse(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        return None if value in (None, ()) else parse_setting(name, value, f"--{flag}")

    return click.option(
        f"--{flag}",
        metavar=kind.metavar,
        multiple=kind.several,
        callback=parse,
        help=about + f"  [default: {default}]" * bool(default),
    )


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


# For commands that read stored results.
feed_option = click.option("--feed", metavar="NAME", help="One of several feeds in the file.")
threshold_option = click.option(
    "--threshold", type=click.FloatRange(0, 1), help="Leave out boxes that score lower."
)

# For commands that read labels.
skip_broken_option = click.option(
    "--skip-broken",
    is_flag=True,
    help="Name each frame whose label or image is broken and leave it out, rather than stop.",
)
