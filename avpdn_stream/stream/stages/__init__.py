"""The stages between the model and the sinks. Each feed gets its own, in the order given here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.records import Result
from avpdn_stream.core.sightings import Sighting
from avpdn_stream.stream.feed import Feed
from avpdn_stream.stream.stages.freezing import FreezeWatch
from avpdn_stream.stream.stages.scene import SceneFilter
from avpdn_stream.stream.stages.threshold import Threshold
from avpdn_stream.stream.stages.tracking import WEAK_SHARE, SightingReporter, Tracker

# A stage takes a record and returns it. If it keeps state that must not outlast the feed's signal,
# it also has a method `flush()`.
type Stage = Callable[[Result], Result]


@dataclass(frozen=True, kw_only=True)
class StagePlan:
    threshold: float
    keeps_weak_boxes: bool
    alert_threshold: float
    confirm_s: float
    hold_s: float
    before_tracking: Sequence[Stage] = ()
    after_tracking: Sequence[Stage] = ()

    @property
    def lowest_score(self) -> float:
        """No stage has a use for a weaker box."""
        return min(self.threshold, WEAK_SHARE * self.alert_threshold)

    def stages_for(self, feed: Feed, on_sighting: Callable[[Sighting], object]) -> list[Stage]:
        tracking = {"confirm_s": self.confirm_s, "hold_s": self.hold_s}
        weak_s = self.hold_s if self.keeps_weak_boxes else None
        stages = [
            FreezeWatch() if feed.source.live else None,
            SceneFilter(),
            *map(_checked, self.before_tracking),
            Tracker(alert_threshold=self.alert_threshold, **tracking),
            # Sightings follow the boxes that are written, but a high threshold hides none of them.
            Threshold(min(self.threshold, self.alert_threshold), weak_s),
            SightingReporter(feed.tally.sightings, on_sighting),
            Threshold(self.threshold, weak_s) if self.threshold > self.alert_threshold else None,
            feed.tally,
            *map(_checked, self.after_tracking),
        ]
        return [stage for stage in stages if stage is not None]


def _checked(stage: Stage) -> Stage:
    def run(result: Result) -> Result:
        if not isinstance(result := stage(result), Result):
            raise UsageError(f"stage {stage!r} must return a Result, not {type(result).__name__}")
        return result

    return run
