"""The files that `eval --out` writes."""

import json
from collections.abc import Sequence
from pathlib import Path

from avpdn_stream.core.files import replacing
from avpdn_stream.evaluation.origin import Origin
from avpdn_stream.evaluation.reporting import as_document
from avpdn_stream.evaluation.scoring import Evaluation
from avpdn_stream.evaluation.worst import write_sheet


def output_files(folder: Path) -> list[Path]:
    return [folder / name for name in ("eval.json", "pr.png", "froc.png", "errors.html")]


def write_outputs(
    folder: Path, evaluations: Sequence[Evaluation], origin: Origin, rate: float | None
) -> None:
    from avpdn_stream.evaluation.plotting import write_plots

    json_file, pr, froc, sheet = output_files(folder)
    document = as_document(evaluations, origin, rate)
    with replacing(json_file) as draft:
        draft.write_text(json.dumps(document, indent=2) + "\n")
    names = [each.name for each in evaluations]
    if len(set(names)) < len(names):
        names = [str(each.path) for each in evaluations]
    write_plots(pr, froc, dict(zip(names, document["data_sets"], strict=True)))
    sheet.unlink(missing_ok=True)  # an earlier one would pass for this evaluation's
    if evaluations[0].worst.count:
        write_sheet(sheet, {n: each.worst for n, each in zip(names, evaluations, strict=True)})
