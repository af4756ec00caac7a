"""Runs the writer of a format. Its output appears whole or not at all."""

import logging
from pathlib import Path

from avpdn_stream.errors import UsageError
from avpdn_stream.exports.coco import write_coco
from avpdn_stream.exports.mot import write_mot
from avpdn_stream.exports.names import Classes
from avpdn_stream.exports.table import write_csv
from avpdn_stream.exports.yolo import write_yolo
from avpdn_stream.extras import require_extra
from avpdn_stream.files import replacing
from avpdn_stream.model.weights import Weights
from avpdn_stream.resources import DEFAULT_WEIGHTS
from avpdn_stream.review.stored import StoredResults
from avpdn_stream.sinks.paths import check_outputs

WRITERS = {"coco": write_coco, "yolo": write_yolo, "mot": write_mot, "csv": write_csv}


def export_results(
    path: Path, kind: str, out: Path, feed: str | None, threshold: float | None, *, overwrite: bool
) -> None:
    stored = StoredResults(path)
    if kind != "yolo":
        check_outputs([out], stored.inputs, overwrite=overwrite)
    elif out.exists() and (out.is_file() or any(out.iterdir())):
        # Even with --overwrite: it may hold images, or labels that someone has corrected.
        raise UsageError(f"{out}: exists; YOLO labels go into a new or empty folder")
    classes = Classes(stored.run.get("weights", {}).get("classes", ()))
    with replacing(out) as draft:
        WRITERS[kind](stored.select(feed, threshold, one=kind != "csv"), classes, draft)


def export_weights(path: Path | None, out: Path, *, overwrite: bool) -> None:
    weights = Weights.open(path or DEFAULT_WEIGHTS)
    check_outputs([out], [weights.path], overwrite=overwrite)
    require_extra("onnx")
    from avpdn_stream.exports.onnx import write_onnx

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(out) as draft:
        write_onnx(weights, draft)
