"""The routes of the review page, and the recordings that it has open."""

import json
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from inspect import signature
from pathlib import Path
from threading import Lock, Timer
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.files import printable
from avpdn_stream.results.pictures import reopen_source
from avpdn_stream.results.review.judging import Action, Json, Judging
from avpdn_stream.results.review.playback import Playback
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import FINISHED, Recording, open_study
from avpdn_stream.results.verdicts import Review, VerdictsFile, verdicts_file_of, verdicts_on
from avpdn_stream.sinks.web import serving

KEPT_OPEN = 3  # These are the recording in view, the one before it and the one after it.
_XYXY = TypeAdapter(tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat])


@contextmanager
def reviewing(
    results: Path, *, source: Path | None = None, reviewer: str | None = None, port: int = 0
) -> Iterator[str]:
    """Serves the page for a results file or a batch's folder on loopback, and yields its URL."""
    session = _Session(results, source, reviewer)
    with serving(f"127.0.0.1:{port}", session.routes()) as url:
        yield url


class _Opened:
    def __init__(self, recording: Recording, results: Path, source: Path | None) -> None:
        self.judging = Judging(results, recording.feed, source)

    @cached_property
    def playback(self) -> Playback:
        stored, feed = self.judging.stored, self.judging.feed
        every = stored.run.settings.every if stored.run else 1
        source = reopen_source(stored, feed, self.judging.moved_to)
        return Playback(source, self.judging.records, every)


class _Session:
    def __init__(self, results: Path, source: Path | None, reviewer: str | None) -> None:
        self._study, self._source = open_study(results), source
        if source:
            source.stat()
        name = printable(results.resolve().name)
        self._about = {"name": name, "reviewer": reviewer, "session": uuid.uuid4().hex}
        self._locks = [Lock() for _ in self._study.recordings]
        self._load = lru_cache(KEPT_OPEN)(self._load_anew)
        self._counted: dict[int, tuple[str, Json]] = {}

    def routes(self) -> list[BaseRoute]:
        one = "/recordings/{number:int}"
        return [
            _route("/study", self.study),
            _route(one, self.recording),
            _route(f"{one}/row", self.row),
            _route(f"{one}/frames/{{index:int}}", self.frame),
            _route(f"{one}/verdicts", self.save, "POST"),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]

    def study(self) -> Json:
        rows = [self._quick_row(number) for number in range(len(self._study.recordings))]
        self.read_ahead(0, after_s=0.3)  # Reading holds the GIL, so the list goes out first.
        return self._about | {"recordings": rows}

    def row(self, number: int) -> Json:
        """Counts from the records, which takes a while for a long recording."""
        try:
            stamp, judging = self._stamp(number), self._open(number).judging
            review = judging.review(VerdictsFile.beside(judging.stored.path))
        except (AvpdnError, OSError) as error:
            return self._row(number, attention=_cause(error))
        procedure = judging.procedure
        row = self._row(number, review, sightings=len(judging.sightings))
        row |= {"unjudged": review.count("unjudged"), "duration_s": procedure.duration_s}
        self._counted[number] = stamp, row | {"attention": procedure.attention_with(0)}
        return self._counted[number][1]

    def recording(self, number: int) -> Json:
        version = _version(self._results(number))
        judging = self._open(number, version).judging
        state = judging.state(VerdictsFile.beside(judging.stored.path))
        self.read_ahead(number + 1, after_s=2)
        name = self._study.recordings[number].name
        return {"name": name, "version": version} | judging.outline() | state

    def frame(self, number: int, index: int, version: str = "", around: str = "") -> Response:
        opened = self._open(number, version)
        record, playback = opened.judging.record(index), opened.playback
        if around:
            xyxy = _XYXY.validate_python(around.split(","))
            return Response(playback.close_up(index, xyxy), media_type="image/jpeg")
        about = {
            "frame": record.frame,
            "file": printable(record.file or ""),
            "roi": record.roi,
            "pixel_aspect": playback.pixel_aspect,
            "boxes": opened.judging.boxes.get(record.frame, []),
        }
        headers = {"X-Frame": json.dumps(about)}
        return Response(playback.jpeg(index), headers=headers, media_type="image/jpeg")

    def save(self, number: int, body: bytes, version: str = "") -> Json:
        return self._open(number, version).judging.apply(Action.model_validate_json(body))

    def read_ahead(self, first: int, after_s: float) -> None:
        """Reads the records of the next recording to judge, before the doctor asks for it."""

        def read() -> None:
            for number in range(first, len(self._study.recordings)):
                row = self._quick_row(number)
                if row.get("unjudged") or row.get("pending"):
                    self.row(number)
                    return

        timer = Timer(after_s, read)
        timer.daemon = True
        timer.start()

    def _results(self, number: int) -> Path:
        if number >= len(self._study.recordings):
            raise UsageError("the study has no such recording")
        recording = self._study.recordings[number]
        if recording.results is None:
            raise UsageError(recording.flag)
        return recording.results

    def _open(self, number: int, version: str | None = None) -> _Opened:
        """A page that shows other results than those on the disk must not judge them."""
        now = _version(self._results(number))
        if version not in (None, now):
            raise UsageError("the results have changed since this page showed them; reload it")
        with self._locks[number]:
            return self._load(number, now)

    def _load_anew(self, number: int, version: str) -> _Opened:
        recording = self._study.recordings[number]
        source = self._study.source_of(recording, self._source)
        return _Opened(recording, self._results(number), source)

    def _stamp(self, number: int) -> str:
        verdicts = verdicts_file_of(results := self._results(number))
        return _version(results) + (_version(verdicts) if verdicts.exists() else "")

    def _quick_row(self, number: int) -> Json:
        """Reads no record. The row is `pending` where only the records can give its counts."""
        recording = self._study.recordings[number]
        if recording.results is None:
            return self._row(number, attention=recording.flag)
        with suppress(AvpdnError, OSError, ValueError, KeyError):
            stamp, row = self._counted.get(number, ("", {}))
            if stamp == self._stamp(number):
                return row
            duration_s = float(recording.row["duration_s"])
            stored = StoredResults(recording.results, quiet=True)
            review = Review(verdicts_on(stored, recording.feed, VerdictsFile.beside(stored.path)))
            source = stored.source_of(recording.feed)
            if stored.run and source and stored.status in FINISHED:
                judged = sum(each.kind in ("accepted", "rejected") for each in review.verdicts)
                unjudged = source.sightings - judged
                same_run = all(each.run == stored.run.started for each in review.verdicts)
                if same_run and not (unjudged and review.missed):  # One may lie on a sighting.
                    # The summary's count of sightings to review is from before this review.
                    attention = re.sub(r"^\d+ \w+ to review(; )?", "", recording.row["attention"])
                    row = self._row(number, review, sightings=source.sightings, unjudged=unjudged)
                    return row | {"duration_s": duration_s, "attention": attention}
        return self._row(number, attention=recording.flag, pending=True)

    def _row(self, number: int, review: Review | None = None, **fields: object) -> Json:
        recording = self._study.recordings[number]
        if review and review.verdicts:
            fields |= {"polyps": review.confirmed_polyps, "caecum_s": review.caecum_s}
        return {"name": recording.name, "opens": bool(recording.results)} | fields


def _route(path: str, answer: Callable[..., Json | Response], method: str = "GET") -> Route:
    """Calls `answer` in a thread. A failure becomes one line, which the page shows."""

    def respond(arguments: dict[str, Any]) -> Response:
        try:
            reply = answer(**arguments)
        except ValidationError as error:
            fault = error.errors()[0]
            return PlainTextResponse(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}", 400)
        except (AvpdnError, OSError) as error:
            return PlainTextResponse(_cause(error), 409)
        if isinstance(reply, Response):
            return reply
        return Response(json.dumps(reply, separators=(",", ":")), media_type="application/json")

    names = signature(answer).parameters

    async def endpoint(request: Request) -> Response:
        given = {**request.query_params, **request.path_params, "body": await request.body()}
        return await run_in_threadpool(respond, {n: given[n] for n in names if n in given})

    return Route(path, endpoint, methods=[method])


def _version(path: Path) -> str:
    status = path.stat()
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def _cause(error: AvpdnError | OSError) -> str:
    named = isinstance(error, OSError) and error.filename and error
    return printable(f"{named.filename}: {named.strerror}" if named else str(error))
