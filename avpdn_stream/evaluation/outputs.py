"""The files that `eval --out` writes."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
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

    document = as_document(evaluations, origin, rate)
    names = [each.name for each in evaluations]
    if len(set(names)) < len(names):
        names = [str(each.path) for each in evaluations]
    files, worst = output_files(folder), evaluations[0].worst.count
    with ExitStack() as drafts:  # No old file is replaced until all the new ones are whole.
        json_file, pr, froc, *sheet = (
            drafts.enter_context(replacing(path)) for path in (files if worst else files[:-1])
        )
        json_file.write_text(json.dumps(document, indent=2) + "\n")
        write_plots(pr, froc, dict(zip(names, document["data_sets"], strict=True)))
        if worst:
            write_sheet(sheet[0], {n: e.worst for n, e in zip(names, evaluations, strict=True)})
    if not worst:
        files[-1].unlink(missing_ok=True)  # An earlier page would pass for this evaluation's.
