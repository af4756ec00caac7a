"""Plots as PNG files, with no window and no global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from avpdn_stream.files import replacing


@contextmanager
def panels(path: Path, count: int) -> Iterator[list[Axes]]:
    # A user's name with $ in it is no formula.
    with rc_context({"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}):
        figure = Figure((5.5 * count, 4.2), dpi=120, layout="constrained")
        yield [figure.add_subplot(1, count, position + 1) for position in range(count)]
        with replacing(path) as draft:
            figure.savefig(draft)
