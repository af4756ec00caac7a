"""A page of the surest false boxes and the plainest misses. It holds pictures of patients."""

import heapq
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from avpdn_stream.core.boxes import Box, pairwise_iou
from avpdn_stream.core.records import Result
from avpdn_stream.datasets.clip import Example
from avpdn_stream.datasets.labels import Label
from avpdn_stream.render.overlay import CONFIRMED, UNCONFIRMED

FALSE, MISSED = "False boxes", "Missed polyps"
STRETCH_S = 2.0  # of video gives one frame at most, or one mistake would fill the page
_LABELLED = 2.0  # in place of a score


@dataclass(order=True)
class Mistake:
    badness: float
    caption: str = field(compare=False)
    example: Example = field(compare=False)
    result: Result = field(compare=False)


class Worst:
    def __init__(self, count: int, threshold: float) -> None:
        self.count, self.threshold = count, threshold
        self._kept: dict[str, dict[object, Mistake]] = {FALSE: {}, MISSED: {}}

    def add(self, example: Example, labels: list[Label], result: Result) -> None:
        if not self.count:
            return
        found, true = (
            np.reshape([e.xyxy for e in side], (-1, 4)) for side in (result.boxes, labels)
        )
        on, scores = pairwise_iou(found, true) >= 0.5, np.array([b.score for b in result.boxes])
        as_boxes = [Box(label.xyxy, _LABELLED, label.name) for label in labels]
        shown = replace(result, boxes=[*as_boxes, *result.above(self.threshold).boxes])
        if (score := scores[~on.any(1)].max(initial=-1)) >= self.threshold:
            self._keep(FALSE, Mistake(score, f"false box at {score:.2f}", example, shown))
        for label, under in zip(labels, on.T, strict=True):
            if not label.ignored and (score := scores[under].max(initial=0)) < self.threshold:
                self._keep(MISSED, Mistake(-score, f"best score {score:.2f}", example, shown))

    def _keep(self, kind: str, mistake: Mistake) -> None:
        kept, time_s = self._kept[kind], mistake.result.time_s
        key = mistake.example if time_s is None else (mistake.example.clip, time_s // STRETCH_S)
        kept[key] = max(kept.get(key, mistake), mistake)
        if len(kept) > self.count:
            del kept[min(kept, key=kept.__getitem__)]

    def ranked(self) -> dict[str, list[Mistake]]:
        return {
            kind: heapq.nlargest(self.count, kept.values()) for kind, kept in self._kept.items()
        }


def write_sheet(path: Path, sets: dict[str, Worst]) -> None:
    from avpdn_stream.results.report.page import write_page
    from avpdn_stream.results.report.thumbnails import thumbnail

    def card(each: Mistake) -> tuple[str | None, str]:
        url = thumbnail(replace(each.result, picture=each.example.still()), 1.0, _draw)
        return url, f"{each.example.clip.name}, {each.example.file}: {each.caption}"

    sections = [
        (f"{name}: {kind.lower()}", list(map(card, mistakes)))
        for name, worst in sets.items()
        for kind, mistakes in worst.ranked().items()
    ]
    write_page(path, "errors.html", title="Worst errors", sections=sections)


def _draw(image: Image.Image, boxes: list[Box]) -> None:
    draw = ImageDraw.Draw(image)
    for box in boxes:
        draw.rectangle(
            box.xyxy, outline=CONFIRMED if box.score == _LABELLED else UNCONFIRMED, width=2
        )
