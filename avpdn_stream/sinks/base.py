"""What every sink is, and what it may know about its run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Self

from avpdn_stream.core.records import Result
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.core.sightings import Sighting
from avpdn_stream.settings import Settings
from avpdn_stream.sinks.paths import OutputFiles
from avpdn_stream.stream.feed import FeedStatus, Observer


@dataclass(kw_only=True)
class Run:
    settings: Settings
    about: RunFile  # The model and the settings, without any counts.
    feeds: Callable[[], list[FeedStatus]]  # Any thread may call it.
    stopping: Callable[[], bool]  # A sink that waits must give up once this is true.
    files: OutputFiles
    observer: Observer
    urls: dict[str, str]  # Of the servers that its sinks have started.


class Sink(ExitStack):
    """An output. It is made when the run starts, and whatever it has entered is left at the end.

    Its methods are called in the thread that iterates over the run. It must not change a record.
    """

    @classmethod
    def wanted(cls, run: Run) -> Iterable[Self]:
        """The sinks of this kind that the run's settings ask for."""
        return ()

    def open(self) -> None: ...

    def write(self, results: Sequence[Result]) -> None: ...

    def write_sighting(self, sighting: Sighting) -> None: ...

    def tick(self) -> None:
        """Is called about ten times a second, also while no frame comes."""


class Callbacks(Sink):
    """The functions that a user of the Python API has given."""

    def __init__(
        self,
        on_result: Sequence[Callable[[Result], object]],
        on_sighting: Callable[[Sighting], object] | None,
    ) -> None:
        super().__init__()
        self.on_result: Sequence[Any] = on_result
        self.on_sighting = on_sighting

    def open(self) -> None:
        for function in self.on_result:
            if isinstance(function, AbstractContextManager):
                self.enter_context(function)

    def write(self, results: Sequence[Result]) -> None:
        for result in results:
            for function in self.on_result:
                function(result)

    def write_sighting(self, sighting: Sighting) -> None:
        if self.on_sighting:
            self.on_sighting(sighting)
