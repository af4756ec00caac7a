"""Keeps the worst false positives and misses, and shows them on a page with masked pictures."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from avpdn_stream.core.boxes import Box, pairwise_iou
from avpdn_stream.core.records import Result
from avpdn_stream.datasets.clip import Clip, Example
from avpdn_stream.datasets.labels import Label

if TYPE_CHECKING:
    from avpdn_stream.render.masking import SafePicture, Withheld

FALSE, MISSED = "false positives", "missed polyps"
MIN_IOU = 0.5
STRETCH_S = 2.0  # This much video gives one card at most, or one mistake would fill the page.
SAMPLES = 8  # A video's standing text is learnt from this many of its frames.
WIDTH = 480  # Every picture is drawn on a canvas this wide, so that marks have one size.


@dataclass(order=True)
class Mistake:
    badness: float
    wrong: Box | Label = field(compare=False)
    why: str = field(compare=False)
    example: Example = field(compare=False)
    labels: list[Label] = field(compare=False)
    result: Result = field(compare=False)


class Worst:
    def __init__(self, count: int, threshold: float) -> None:
        self.count, self.threshold = count, threshold
        self.totals: Counter[str] = Counter()
        self.away_s: dict[Clip, list[float]] = defaultdict(list)  # When the scene was not `inside`.
        self._kept: dict[str, dict[object, Mistake]] = {FALSE: {}, MISSED: {}}

    def add(self, example: Example, labels: list[Label], boxes: list[Box], result: Result) -> None:
        if not self.count:
            return
        if result.scene in ("outside", "blank") and result.time_s is not None:
            self.away_s[example.clip].append(result.time_s)
        shown = replace(result.without_pixels(), boxes=boxes).above(self.threshold)
        real = sum(not label.ignored for label in labels)
        self.totals.update(frames=1, boxes=len(shown.boxes), labels=real)
        for kind, badness, wrong, why in _mistakes(labels, boxes, self.threshold):
            if kind == MISSED and result.scene in ("outside", "blank"):
                why = f"The frame was called {result.scene}, so it got no box."
            self.totals[kind] += 1
            kept, mistake = self._kept[kind], Mistake(badness, wrong, why, example, labels, shown)
            timed = result.time_s is not None and (example.clip, result.time_s // STRETCH_S)
            key = timed or (example, wrong.xyxy)
            kept[key] = max(kept.get(key, mistake), mistake)
            if len(kept) > self.count:
                del kept[min(kept, key=kept.__getitem__)]

    def ranked(self) -> dict[str, list[Mistake]]:
        return {kind: sorted(kept.values(), reverse=True) for kind, kept in self._kept.items()}


def _mistakes(
    labels: list[Label], boxes: list[Box], threshold: float
) -> Iterator[tuple[str, float, Box | Label, str]]:
    """Matches as COCO does, best score first, and says why each box or label is left over."""
    boxes = sorted(boxes, key=lambda box: -box.score)
    found, true = (np.reshape([each.xyxy for each in side], (-1, 4)) for side in (boxes, labels))
    iou = pairwise_iou(found, true)
    unmatched = {n for n, label in enumerate(labels) if not label.ignored}
    for box, row in zip(boxes, iou, strict=True):
        if box.score < threshold:
            break
        fitting = [n for n in unmatched if labels[n].name == box.label and row[n] >= MIN_IOU]
        if fitting:
            unmatched.remove(max(fitting, key=row.__getitem__))
        elif not any(_lies_on_ignored(box, label) for label in labels):
            why = "It touches no label." if labels else "The frame is labelled as polyp-free."
            if row.any():
                why = f"It is on a label, but {_fault(box, labels[row.argmax()], row.max())}."
            yield FALSE, box.score, box, why
    for n in sorted(unmatched):
        touching = [pair for pair in zip(boxes, iou[:, n], strict=True) if pair[1] > 0]
        if not touching:
            yield MISSED, 0.0, labels[n], "No box touches it."
            continue
        # A box that is drawn explains the miss. Otherwise the best weak one that fits does.
        box, overlap = max(touching, key=lambda t: (t[0].score >= threshold, t[1] >= MIN_IOU))
        fault = _fault(box, labels[n], overlap)
        if box.score < threshold:
            fault = "that is below the threshold" + f", and {fault}" * bool(overlap < MIN_IOU)
        yield MISSED, -box.score, labels[n], f"A box on it scores {box.score:.2f}, but {fault}."


def _fault(box: Box, label: Label, iou: float) -> str:
    if iou < MIN_IOU:
        return f"their IoU is only {int(iou * 100) / 100:.2f}"
    if box.label != label.name:
        return f"it says {box.label} and the label says {label.name}"
    return "boxes and labels are matched one to one, and another match came first"


def _lies_on_ignored(box: Box, label: Label) -> bool:
    """For an ignored label, COCO divides the overlap by the area of the box alone."""
    near, far = np.maximum(box.xyxy, label.xyxy)[:2], np.minimum(box.xyxy, label.xyxy)[2:]
    share = (far - near).clip(0).prod() / np.subtract(box.xyxy[2:], box.xyxy[:2]).prod()
    return label.ignored and label.name == box.label and bool(share >= MIN_IOU)


def write_sheet(path: Path, sets: dict[str, Worst]) -> None:
    from avpdn_stream.render.masking import Masker
    from avpdn_stream.results.report.page import write_page
    from avpdn_stream.results.screening import Screening

    maskers: dict[Clip, Masker] = {}

    def card(mistake: Mistake, worst: Worst) -> dict[str, Any]:
        clip = mistake.example.clip
        if clip not in maskers:
            step = len(clip.files) // SAMPLES  # In a few frames, too little moves to learn from.
            files = clip.files[::step][:SAMPLES] if clip.timed and step > 2 else ()
            maskers[clip] = Masker(Example(clip, file).still() for file in files)
        # Where only a close-up may be shown, it is cut around the result's boxes.
        around = [Box(mistake.wrong.xyxy, 1.0, "")]
        result = replace(mistake.result, boxes=around, picture=mistake.example.still())
        return _card(mistake, next(Screening(maskers[clip], worst.away_s[clip]).screen([result])))

    sections = [
        (
            name,
            worst,
            {kind: [card(m, worst) for m in kept] for kind, kept in worst.ranked().items()},
        )
        for name, worst in sets.items()
    ]
    rule = {"min_iou": MIN_IOU, "stretch_s": STRETCH_S, "threshold": sections[0][1].threshold}
    write_page(path, "errors.html", title="Worst errors", sections=sections, **rule)


def _card(mistake: Mistake, picture: "SafePicture | Withheld") -> dict[str, Any]:
    from avpdn_stream.render.masking import Withheld

    (clip, file), wrong = mistake.example, mistake.wrong
    title = f"False positive, score {wrong.score:.2f}" if isinstance(wrong, Box) else "Missed polyp"
    place = file if clip.lone else f"{clip.name}, {'frame ' * bool(clip.video_size)}{file}"
    card: dict[str, Any] = {"title": title, "why": mistake.why, "place": place, "url": None}
    if isinstance(picture, Withheld):
        return card | {"reason": picture.reason}
    image, marks = Image.fromarray(picture.pixels), []
    scale = min(WIDTH / image.width, 0.8 * WIDTH / image.height)
    size = np.multiply(image.size, scale)
    offset = (np.array([WIDTH, 0.8 * WIDTH]) - size) / 2
    everything: list[Box | Label] = [*mistake.labels, *mistake.result.boxes]
    for each in sorted(everything, key=lambda each: each is wrong):
        if xyxy := picture.locate(each.xyxy):
            x1, y1, x2, y2 = (np.multiply(xyxy, scale) + np.tile(offset, 2)).round(1).tolist()
            if isinstance(each, Box):
                text = "FALSE " * (each is wrong) + f"{each.score:.2f}"
            else:
                text = "MISSED" if each is wrong else "ignored" if each.ignored else "label"
            marks.append((x1, y1, x2, y2, text, isinstance(each, Label), each is wrong))
    if not any(mark[-1] for mark in marks):
        card["why"] += " It lies outside the part of the picture that can be shown."
    image.thumbnail((2 * WIDTH, 2 * WIDTH))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return card | {"url": url, "marks": marks}
