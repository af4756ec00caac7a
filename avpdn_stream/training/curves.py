"""A run's history, as a table and a plot beside its weights."""

from pathlib import Path

from avpdn_stream.files import replacing
from avpdn_stream.plots import panels
from avpdn_stream.tables import write_table
from avpdn_stream.training.outputs import curve_files


def write_curves(out: Path, history: list[dict[str, float]]) -> None:
    table, plot = curve_files(out)
    with replacing(table) as draft:
        write_table(draft, list(history[0]), [list(row.values()) for row in history])
    with panels(plot, 2) as both:
        for axes, key, title in zip(
            both, ("loss", "ap50"), ("loss", "held-back AP50"), strict=True
        ):
            axes.plot([row["step"] for row in history], [row[key] for row in history], ".-")
            axes.set(xlabel="step", ylabel=title)
