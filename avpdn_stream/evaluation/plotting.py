"""The precision-recall and FROC plots, from an evaluation's JSON."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from avpdn_stream.files import printable
from avpdn_stream.plots import panels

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
