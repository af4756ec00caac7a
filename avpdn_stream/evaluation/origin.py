"""Where the results to be scored come from: a model, or files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from avpdn_stream.core.records import Result
from avpdn_stream.datasets.clip import Clip, Example
from avpdn_stream.settings import Settings

AP_FLOOR = 0.01  # with boxes cut off above this score, AP would come out too low


class Origin(ABC):
    partial = False  # frames were passed over on purpose
    tracked = False  # its boxes' tracks were made with `settings`
    trained_on: tuple[str, ...] = ()  # as in the weights

    def __init__(self, settings: Settings, classes: tuple[str, ...], floor: float) -> None:
        self.settings, self.classes = settings, classes
        self.floor = floor  # no box scores lower
        self.frames, self.seconds = 0, 0.0  # for frames/s
        self.about: dict[str, Any] = {}

    @abstractmethod
    def results(self, clips: list[Clip], others: list[Clip]) -> Iterator[tuple[Example, Result]]:
        """Each clip's in order. `others` are the data set's clips that are not being scored."""
