"""A benchmark's report as a table, as JSON and as a plot."""

import json
from pathlib import Path
from typing import Any

from avpdn_stream.benchmark.measuring import Report
from avpdn_stream.benchmark.timing import Spread
from avpdn_stream.core.errors import several
from avpdn_stream.core.files import printable, replacing
from avpdn_stream.core.tables import aligned


def output_files(folder: Path) -> tuple[Path, Path]:
    return folder / "bench.json", folder / "bench.png"


def _rates(report: Report) -> list[tuple[str, Spread, dict[str, float] | None]]:
    rows: list[Any] = (
        [("decoding alone", report["decoding_alone"], None)] if "decoding_alone" in report else []
    )
    for each in report["model_alone"]:
        rows.append((f"model alone, batch {each['batch']}", each["frames_per_s"], each["delay_ms"]))
    for each in report.get("files", ()):
        rows.append((f"pipeline, {several(each['feeds'], 'file')}", each["frames_per_s"], None))
    return rows


def _delay(delay: dict[str, float] | None) -> str:
    return " / ".join(f"{ms:.1f}" for ms in (delay or {}).values())


def _model(report: Report) -> str:
    model = report["model"]
    untrained = "" if model["trained"] else " with RANDOM weights, for timing only"
    engine = f"{model['engine']} in {model['precision']} on {model['device']}"
    return f"{printable(model['name'])}{untrained}, {model['input_size']} pixels, {engine}"


def as_table(report: Report) -> str:
    machine, source = report["machine"], report.get("source")
    hardware = (machine["processor"], several(machine["cores"], "core"), machine["gpu"])
    head = [
        ["machine", ", ".join(filter(None, hardware))],
        ["software", ", ".join(map(" ".join, machine["versions"].items()))],
        ["model", _model(report)],
    ]
    if source:
        video = (
            "frames_per_s" in source and "{frames_per_s:g} frames/s, {megabits_per_s:g} Mbit/s, "
        )
        about = f"{{width}}x{{height}}, {video or ''}decoder {{decoder}}".format(**source)
        head.append(["source", f"{printable(source['name'])}, {about}"])
    rows = [["", "frames/s (range)", "delay in ms, p50 / p95 / p99"]]
    rows += [[name, f"{spread:.1f}", _delay(delay)] for name, spread, delay in _rates(report)]
    for each in report.get("live", ()):
        name = f"pipeline, {several(each['feeds'], 'live feed')}"
        rows.append([name, f"{each['examined']:.0%} of frames", _delay(each["delay_ms"])])
    facts = (
        ("limiting_stage", "limited by", "{}"),
        ("live_feeds_held", "live feeds held", "{}"),
        ("first_record_s", "first record", "{:.2f} s"),
        ("peak_memory_mb", "peak memory", "{} MB"),
        ("peak_gpu_mb", "peak GPU memory", "{} MB"),
    )
    tail = [
        [name, form.format(report[key])] for key, name, form in facts if report.get(key) is not None
    ]
    tail += [["left out", why] for why in report["left_out"]]
    return "\n\n".join(aligned(part) for part in (head, rows, tail) if part)


def as_json(report: Report) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, Spread):
            return {key: round(number, 3) for key, number in value._asdict().items()}
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        return list(map(plain, value)) if isinstance(value, list) else value

    return json.dumps(plain(report), indent=2)


def write_json(path: Path, report: Report) -> None:
    with replacing(path) as draft:
        draft.write_text(as_json(report) + "\n")


def write_plot(path: Path, report: Report) -> None:
    from avpdn_stream.evaluation.plotting import panels

    rows, live = _rates(report)[::-1], report.get("live")
    with panels(path, 2 if live else 1) as both:
        errors = [[s.median - s.low for _, s, _ in rows], [s.high - s.median for _, s, _ in rows]]
        bars = both[0].barh([row[0] for row in rows], [row[1].median for row in rows], xerr=errors)
        both[0].bar_label(bars, fmt="%.0f", label_type="center", color="white")
        both[0].set_xlabel("frames/s")
        both[0].figure.suptitle(_model(report), fontsize=8)
        if live:
            feeds = [each["feeds"] for each in live]
            for key in live[0]["delay_ms"]:
                both[1].plot(feeds, [each["delay_ms"][key] for each in live], "o-", label=key)
            both[1].set(xlabel="live feeds", ylabel="delay in ms", xticks=feeds, ylim=0)
            both[1].legend()
