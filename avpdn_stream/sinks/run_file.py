"""The run file beside a results file: how the results were made, and whether they are all there."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from avpdn_stream.cache import PACKAGES, versions
from avpdn_stream.detector import Detector
from avpdn_stream.errors import one_line
from avpdn_stream.files import replacing
from avpdn_stream.results import FORMAT_VERSION, iso
from avpdn_stream.settings import Settings
from avpdn_stream.sinks.json_lines import JsonLines
from avpdn_stream.sinks.paths import run_file_of
from avpdn_stream.stream.feed import Feed, decoders_of
from avpdn_stream.video.urls import RtspUrl, is_url

_COUNTS = ("decoded", "processed", "dropped")


@dataclass
class Outcome:
    status: str = "running"  # then complete, interrupted, damaged or failed
    error: str | None = None

    def conclude(self, feeds: Sequence[Feed], error: BaseException | None) -> None:
        statuses = {feed.status for feed in feeds}
        if isinstance(error, BrokenPipeError):
            self.status = "interrupted"
        elif isinstance(error, Exception):
            self.status, self.error = "failed", one_line(error)
        else:  # a refused feed fails the run only if it leaves no other
            order = ("interrupted", "damaged", "complete", "failed")
            self.status = min(statuses, key=order.index)
            self.error = feeds[0].error if self.status == "failed" else None


class RunFiles:
    def __init__(
        self, feeds: Sequence[Feed], detector: Detector, settings: Settings, notes: dict[str, Any]
    ) -> None:
        self.feeds = feeds
        annotate = [RtspUrl.parse(t).shown if is_url(t) else t for t in settings.annotate_targets]
        engine, weights = detector.engine, detector.weights
        self.facts = {
            "engine": engine.name,
            "precision": engine.precision,
            "device": engine.device,
            "fallbacks": detector.fallbacks,
            "weights": {
                "name": weights.path.name,
                "sha256": weights.sha256,
                "classes": detector.classes,
            },
            "versions": versions(*PACKAGES),
            "settings": asdict(settings) | {"annotate": annotate},
            "notes": notes,
        }

    @contextmanager
    def results_file(self, path: Path, owner: str | None) -> Iterator[JsonLines]:
        """Opens the results, and keeps the run file beside them true."""
        run_file, started = run_file_of(path), iso(datetime.now(UTC))
        feeds = [feed for feed in self.feeds if owner in (None, feed.name)]

        def report(outcome: Outcome, lines: JsonLines | None) -> None:
            if run_file is not None:
                ended = None if outcome.status == "running" else iso(datetime.now(UTC))
                head = {"format_version": FORMAT_VERSION, **asdict(outcome)}
                head["records"], head["bytes"] = (lines.records, lines.size) if lines else (0, 0)
                times = {"started": started, "ended": ended}
                _write(run_file, head | times | _describe(feeds) | self.facts)

        report(Outcome(), None)  # first, so that an old "complete" never stands beside new results
        lines, outcome = None, Outcome()
        try:
            with JsonLines(path) as lines:
                yield lines
            # This file may hold only some of the feeds, or one hour of a run that goes on.
            outcome.conclude(feeds, None)
        except BaseException as error:
            outcome.conclude(feeds, error)
            raise
        finally:
            report(outcome, lines)


def _describe(feeds: Sequence[Feed]) -> dict[str, Any]:
    return {
        "frames": {count: sum(getattr(feed, count) for feed in feeds) for count in _COUNTS},
        "decoder": decoders_of(feeds),
        "sources": [
            {
                "feed": feed.name,
                "source": feed.source.label,
                "path": feed.source.path and str(feed.source.path.absolute()),
                "fingerprint": feed.source.fingerprint,
                "decoder": feed.source.decoder,
                "fallbacks": feed.source.fallbacks,
                "frames": {count: getattr(feed, count) for count in _COUNTS},
                "sightings": feed.tracker.alerts,
                "reconnects": feed.source.reconnects,
                "decode_errors": feed.source.errors,
                "damage": feed.source.damage,
                "error": feed.error,
            }
            for feed in feeds
        ],
    }


def _write(path: Path, document: dict[str, Any]) -> None:
    try:
        with replacing(path) as draft:
            draft.write_text(json.dumps(document, indent=2) + "\n")
    except OSError:
        if not path.is_file():
            raise
        # A full disk has no room for a draft, but the old text, indented, has room for the new.
        with path.open("r+") as file:
            file.write(json.dumps(document, separators=(",", ":")))
            file.truncate()
