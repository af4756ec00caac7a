"""Formats evaluations as a table and as JSON."""

import math
from collections.abc import Sequence
from typing import Any

from avpdn_stream.core.cache import versions
from avpdn_stream.core.files import printable
from avpdn_stream.core.tables import aligned
from avpdn_stream.evaluation.frame_metrics import interval
from avpdn_stream.evaluation.matching import SIZES, Numbers
from avpdn_stream.evaluation.origin import Origin
from avpdn_stream.evaluation.scoring import Evaluation

FORMAT_VERSION = 1
ROWS = {
    "ap50": ("AP50", ".3f"),
    "ap50_95": ("AP50:95", ".3f"),
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
    "f1": ("F1", ".3f"),
    **{f"ap50_{size}": (f"AP50 of {size} polyps", ".3f") for size in SIZES},
    **{f"recall_{size}": (f"recall of {size} polyps", ".3f") for size in SIZES},
    "recall_at_3_percent": ("recall at 3% polyp-free frames with a box", ".3f"),
    "threshold_at_3_percent": ("threshold for that 3%", ".4f"),
    "polyp_frames_with_box": ("polyp frames with a box", ".1%"),
    "polyp_free_with_box": ("polyp-free frames with a box", ".1%"),
    "false_boxes_per_frame": ("false boxes per frame", ".3f"),
    "polyps_found": ("polyps found", ".1%"),
    "first_box_s": ("seconds to the first box", ".2f"),
    "first_alert_s": ("seconds to the first alert", ".2f"),
    "false_alerts_per_minute": ("false alerts per minute", ".2f"),
    "frames_per_s": ("frames/s", ".0f"),
}


def figure(value: float, draws: Numbers | None, style: str) -> str:
    if math.isnan(value):
        return "-"
    ends = interval(draws)
    return f"{value:{style}}" + (f" ({ends[0]:{style}} to {ends[1]:{style}})" if ends else "")


def counts(evaluation: Evaluation) -> dict[str, float]:
    matches, events, scenes = evaluation.frames.matches, evaluation.events, evaluation.scenes
    return {
        "frames": len(matches.group),
        "polyp_free_frames": int(matches.polyp_free.sum()),
        **{f"{scene}_frames": scenes[scene] for scene in ("inside", "outside", "blank") if scenes},
        "labels": len(matches.label_frame),
        **{f"{size}_labels": int((matches.label_size == n).sum()) for n, size in enumerate(SIZES)},
        "sequences": evaluation.frames.groups,
        **(events.totals() if events else {}),
    }


def as_table(evaluations: Sequence[Evaluation], origin: Origin, rate: float | None) -> str:
    rows = [["", *(printable(each.name) for each in evaluations)]]
    totals = list(map(counts, evaluations))
    for key in {key: None for total in totals for key in total}:
        title = key.replace("_free", "-free").replace("_", " ")
        rows.append([title, *(str(total.get(key, "-")) for total in totals)])
    for key, (title, style) in ROWS.items():
        cells = [figure(e.values.get(key, math.nan), e.draws.get(key), style) for e in evaluations]
        if set(cells) != {"-"}:
            rows.append([title, *cells])
    by_class = list(map(_by_class, evaluations))
    for name in {name: None for each in by_class if len(each) > 1 for name in each}:
        rows.append(
            [f"AP50 of {name}", *(figure(e.get(name, math.nan), None, ".3f") for e in by_class)]
        )
    settings = origin.settings
    lines = [aligned(rows), "", f"At threshold {settings.threshold:g}"]
    if any(each.events for each in evaluations):
        lines[-1] += f" and alert threshold {settings.alert_threshold:g}"
    lines[-1] += ". In brackets: 95% intervals, by sequence."
    for each in evaluations:
        notes = [*each.notes, *filter(None, [rate is not None and _advice(each, rate)])]
        lines += [f"{printable(each.name)}: {note}" for note in notes]
    return "\n".join(lines)


def _by_class(evaluation: Evaluation) -> dict[str, float]:
    return {} if math.isnan(evaluation.values["ap50"]) else evaluation.frames.ap50_by_class


def _for_rate(evaluation: Evaluation, rate: float) -> dict[str, float] | None:
    if evaluation.events is None or (threshold := evaluation.events.threshold_for(rate)) is None:
        return None
    return {"alert_threshold": threshold, **evaluation.events.at(threshold)}


def _advice(evaluation: Evaluation, rate: float) -> str | None:
    if evaluation.events is None:
        return None
    wanted = f"at most {rate:g} false alerts per minute"
    if (point := _for_rate(evaluation, rate)) is None:
        return f"no threshold gives {wanted}"
    found = figure(point["polyps_found"], None, ".0%")
    return f"--alert-threshold {point['alert_threshold']:g} gives {wanted}; polyps found: {found}"


def as_document(evaluations: Sequence[Evaluation], origin: Origin, rate: float | None) -> Any:
    keys = ("threshold", "alert_threshold", "confirm_s", "hold_s")
    sets = [
        {
            "data": str(each.path),
            "layout": each.layout,
            "split": each.split,
            **counts(each),
            "measures": each.values,
            "intervals": {key: interval(each.draws.get(key)) for key in each.values},
            "ap50_by_class": _by_class(each),
            "for_false_alerts": None if rate is None else _for_rate(each, rate),
            "by_threshold": curve(each, origin),
            "notes": each.notes,
        }
        for each in evaluations
    ]
    return _without_nan(
        {
            "format_version": FORMAT_VERSION,
            **origin.about,
            "versions": versions("avpdn-stream", "pycocotools"),
            "settings": {key: getattr(origin.settings, key) for key in keys},
            "data_sets": sets,
        }
    )


def curve(evaluation: Evaluation, origin: Origin) -> list[dict[str, float]]:
    events, points = evaluation.events, []
    for threshold in (step / 100 for step in range(1, 100) if step / 100 >= origin.floor):
        points.append({"threshold": threshold, **evaluation.frames.at(threshold)})
        if events and threshold in events.curve:
            points[-1] |= events.at(threshold)
    return points


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_nan, value))
    return (None if math.isnan(value) else round(value, 6)) if isinstance(value, float) else value
