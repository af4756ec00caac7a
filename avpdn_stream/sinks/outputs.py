"""Checks and opens the outputs that a run's settings ask for."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from avpdn_stream.errors import UsageError
from avpdn_stream.files import check_folder
from avpdn_stream.results import Result, Sighting
from avpdn_stream.settings import Settings
from avpdn_stream.sinks import paths
from avpdn_stream.sinks.annotated import AnnotatedVideo
from avpdn_stream.sinks.json_lines import JsonLines
from avpdn_stream.sinks.run_file import RunFiles
from avpdn_stream.sinks.view import View
from avpdn_stream.stream.feed import Feed
from avpdn_stream.stream.observer import Observer
from avpdn_stream.stream.web import serving
from avpdn_stream.video.source import Source
from avpdn_stream.video.urls import RtspUrl, is_url

log = logging.getLogger(__name__)


def check_outputs(settings: Settings, sources: dict[str, Source], weights: Path) -> None:
    """Refuses bad outputs before the model is loaded and before any of them is touched."""
    if any(source.stills for source in sources.values()) and (settings.annotate or settings.events):
        raise UsageError(
            "--annotate and --events need a video; --fps makes one of a folder of images"
        )
    files = [target for target in settings.annotate_targets if not is_url(target)]
    for target in settings.annotate_targets:
        if len(sources) > 1 and not paths.has_field(target, "feed"):
            raise UsageError("with several sources, --annotate needs {feed} in its path or URL")
        if is_url(target):
            RtspUrl.parse(target)
        elif not target.lower().endswith(".mp4"):
            raise UsageError("--annotate takes a file that ends in .mp4, or an rtsp:// URL")
    out, events = ([str(path)] if path else [] for path in (settings.out, settings.events))
    if any(map(is_url, out + events)):
        raise UsageError("--out and --events take a file or -, not a URL")
    planned, now = list[Path](), time.time()
    for template in out + events + files:
        paths.check_template(template)
        if template != paths.STANDARD_OUTPUT:
            check_folder(paths.fill(template, next(iter(sources)), now))
        if not paths.has_field(template, "time"):  # a timed path moves on to a free name
            planned += dict.fromkeys(paths.fill(template, name, now) for name in sources)
    results = {
        paths.fill(t, name, now) for t in out if not paths.has_field(t, "time") for name in sources
    }
    planned += filter(None, map(paths.run_file_of, results))
    inputs = [weights, *(path for source in sources.values() for path in source.files)]
    paths.check_outputs(planned, inputs, overwrite=settings.overwrite)


class Outputs:
    """Everything opened here is closed by `stack`, the run files last."""

    def __init__(
        self,
        stack: ExitStack,
        settings: Settings,
        feeds: Sequence[Feed],
        run_files: RunFiles,
        observer: Observer,
    ) -> None:
        self.sinks: list[Callable[[Result], object]] = []
        self.events: paths.Writers[JsonLines] | None = None
        self.view_url: str | None = None
        self._feeds, self._lines = feeds, list[paths.Writers[JsonLines]]()
        if settings.view is not None:  # first, since a port in use should leave no files behind
            view = View(feeds)
            self.view_url = stack.enter_context(serving(str(settings.view), view.routes))
            log.info("live view at %s", self.view_url)
        if settings.out:
            results = paths.Writers(str(settings.out), run_files.results_file)
            self._lines.append(stack.enter_context(results))
            self.sinks.append(lambda result: results[result.feed].write(result.record()))
        if settings.events:
            self.events = paths.Writers(str(settings.events), lambda path, owner: JsonLines(path))
            self._lines.append(stack.enter_context(self.events))
        self.keep_files_current()
        if settings.view is not None:
            self.sinks.append(view)
        for target in settings.annotate_targets:
            self.sinks += [stack.enter_context(AnnotatedVideo(target, f, observer)) for f in feeds]

    def write_sighting(self, sighting: Sighting) -> None:
        if self.events:
            self.events[sighting.feed].write(sighting.record())

    def keep_files_current(self) -> None:
        """Opens this hour's files, also those that nothing is written to."""
        for writers in self._lines:
            for feed in self._feeds:
                writers[feed.name]
