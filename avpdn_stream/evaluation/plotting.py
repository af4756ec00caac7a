"""Plots as PNG files, with no window and no global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from avpdn_stream.core.files import printable, replacing


@contextmanager
def panels(path: Path, count: int) -> Iterator[list[Axes]]:
    # A user's name with $ in it is no formula.
    with rc_context({"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}):
        figure = Figure((5.5 * count, 4.2), dpi=120, layout="constrained")
        yield [figure.add_subplot(1, count, position + 1) for position in range(count)]
        with replacing(path) as draft:
            figure.savefig(draft)


_STILLS = ("false_boxes_per_frame", "recall")
_VIDEO = ("false_alerts_per_minute", "polyps_found")


def write_plots(pr: Path, froc: Path, sets: dict[str, Any]) -> None:
    with panels(pr, 1) as (axes,):
        _draw(axes, sets, "recall", "precision")
        axes.set_xlim(0, 1.02)
    kinds = [_STILLS, _VIDEO] if any("polyps" in each for each in sets.values()) else [_STILLS]
    with panels(froc, len(kinds)) as both:
        for axes, keys in zip(both, kinds, strict=True):
            _draw(axes, sets, *keys)
            axes.set_xscale("symlog", linthresh=0.01 if keys == _STILLS else 1)
            axes.set_xlim(left=0)
            axes.xaxis.set_major_formatter("{x:g}")


def _draw(axes: Axes, sets: dict[str, Any], x: str, y: str) -> None:
    """A dot marks the thresholds in use."""
    lines = {}
    for position, (name, each) in enumerate(sets.items()):
        points = [(p[x], p[y]) for p in each["by_threshold"] if None not in (p.get(x), p.get(y))]
        if points:
            (lines[printable(name)],) = axes.plot(*zip(*points, strict=True), f"C{position % 10}")
            axes.plot([each["measures"][x]], [each["measures"][y]], f"C{position % 10}o")
    axes.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "), ylim=(0, 1.02))
    if lines:
        axes.legend(lines.values(), lines.keys())
