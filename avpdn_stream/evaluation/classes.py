"""Which labels count against which boxes, when a model's classes are not the data's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.errors import UsageError
from avpdn_stream.datasets.labels import POLYP, Label


class Classes:
    def __init__(self, model: Sequence[str], data: Iterable[str], *, any_class: bool) -> None:
        own, data = {name.casefold(): name for name in model}, sorted(data)
        self._of = {name: own[name.casefold()] for name in data if name.casefold() in own}
        self._merged = any_class or not self._of
        self.names = (POLYP,) if self._merged else tuple(model)
        self.note = None
        if self._merged and not any_class and min(len(model), len(data)) > 1:
            raise UsageError(
                f"the labels have {', '.join(data)}, and the model {', '.join(model)}; "
                "--any-class scores every one as a polyp"
            )
        if self._merged and max(len(model), len(data)) > 1:
            self.note = "every class is scored as a polyp"
        elif not self._merged and (others := [name for name in data if name not in self._of]):
            self.note = (
                f"the model has no class {', '.join(others)}; --any-class would count those labels"
            )

    def labels(self, labels: list[Label]) -> list[Label]:
        if self._merged:
            return [label._replace(name=POLYP) for label in labels]
        known = [
            each._replace(name=self._of[each.name]) for each in labels if each.name in self._of
        ]
        # It may well be a polyp, so a box on it is neither right nor wrong.
        others = (each for each in labels if each.name not in self._of)
        return known + [each._replace(name=n, ignored=True) for each in others for n in self.names]

    def boxes(self, boxes: list[Box]) -> list[Box]:
        if self._merged:
            return [box if box.label == POLYP else replace(box, label=POLYP) for box in boxes]
        return [box for box in boxes if box.label in self.names]
