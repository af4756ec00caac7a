"""The model card's figures: `python -m bench.accuracy DATA [--weights NAME]...`.

DATA holds the folders that the shipped recipes name. Only their `val` splits are scored, each frame
on its own. Weights that end in .pt are those of `bench.train_yolo`, and need its environment.
"""

from pathlib import Path

import click
import numpy as np

from avpdn_stream import Detector, Settings
from avpdn_stream.core.boxes import Box
from avpdn_stream.core.installation import SHIPPED_WEIGHTS
from avpdn_stream.core.tables import aligned
from avpdn_stream.datasets.opening import open_data_set
from avpdn_stream.datasets.splits import select
from avpdn_stream.evaluation.frame_metrics import FrameMetrics
from avpdn_stream.evaluation.matching import Matcher
from avpdn_stream.evaluation.origin import AP_FLOOR
from avpdn_stream.video.roi import area_of_still

UNSEEN = ("polypgen-stills", "polypgen-sequences", "polypgen-negatives")
SETS = (*UNSEEN, "kvasir-seg", "cvc-clinicdb", "bkai-neopolyp")


def avpdn(name, precision):
    detector = Detector(Settings(weights=name, threshold=AP_FLOOR, precision=precision))
    return lambda still: detector.detect(still.pixels), detector.weights.info.threshold


def yolo(path, precision):
    from bench.yolo import YOLO

    model = YOLO(path)

    def detect(still):
        area = area_of_still(still)
        bgr = still.crop_and_resize(area, 256, 256)[..., ::-1].copy()
        (found,) = model.predict(bgr, imgsz=256, conf=AP_FLOOR, verbose=False)
        corners = found.boxes.xyxyn.numpy() * [area.width, area.height, area.width, area.height]
        pairs = zip((corners + area[:2] * 2).tolist(), found.boxes.conf.tolist(), strict=True)
        return [Box(tuple(xyxy), score, "polyp") for xyxy, score in pairs]

    return detect, 0.25  # This is Ultralytics' default.


def frames(folder, detect):
    for clip in select(open_data_set(folder), "val")[1]:
        for example in clip.examples():
            still = example.still()
            yield f"{folder.name}/{clip.group}", example.labels(still.size), detect(still)


def metrics_of(found):
    matcher = Matcher(("polyp",))
    for frame in found:
        matcher.add(*frame)
    return FrameMetrics(matcher.finish())


def figures(data, detect, threshold):
    found = {name: list(frames(data / name, detect)) for name in SETS}
    for name in SETS:
        if name != "polypgen-negatives":
            yield f"{name}: AP50", metrics_of(found[name]).ap50
    unseen = metrics_of(frame for name in UNSEEN for frame in found[name])
    at, points = unseen.at(threshold), [unseen.at(each) for each in np.arange(1, 100) / 100]
    yield "threshold", threshold
    for key in ("recall", "precision", "polyp_free_with_box"):
        yield f"PolypGen together: {key}", at[key]
    clear = (point["recall"] for point in points if point["polyp_free_with_box"] <= 0.03)
    yield "PolypGen together: recall at 3% false frames", max(clear, default=0)


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--weights", multiple=True, default=tuple(SHIPPED_WEIGHTS), show_default=True)
@click.option("--precision", default="auto", show_default=True)
def main(data, weights, precision):
    loaded = ((yolo if name.endswith(".pt") else avpdn)(name, precision) for name in weights)
    columns = [dict(figures(data, *model)) for model in loaded]
    rows = ([key, *(f"{column[key]:.3f}" for column in columns)] for key in columns[0])
    click.echo(aligned([["", *(Path(name).stem for name in weights)], *rows]))


if __name__ == "__main__":
    main()
