"""Hands recordings to workers, and outlives the workers that crash or hang."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.archive.hosts import CrashError, Host
from avpdn_stream.archive.recordings import Archive, Recording, first_precisions
from avpdn_stream.archive.summary import Row, write_summary
from avpdn_stream.archive.worker import Activity, Done, Loaded
from avpdn_stream.core.errors import AvpdnError, SourceError
from avpdn_stream.core.files import printable
from avpdn_stream.results.study import FINISHED
from avpdn_stream.settings import Settings

TRIES_ALONE = 2  # For a recording that was under way when its worker died.
POLL_S, SUMMARY_S = 0.25, 10
STOPPING_S = 5  # A worker that has not stopped by then is killed.

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    files: int  # Those that are finished, also by earlier runs.
    frames: int  # Those that this run has examined.
    done_bytes: int
    left_bytes: int


@dataclass
class _UnderWay:
    activity: Activity = Activity()
    idle_s: float = 0.0  # It is counted in polls, so that a suspended batch does not time out.


class _Watched:
    """A host whose worker is killed if one of its recordings makes no progress."""

    def __init__(self, host: Host, timeout_s: float) -> None:
        self.host, self.timeout_s = host, timeout_s
        self.ready = self.timed_out = False
        self.under_way: dict[str, _UnderWay] = {}
        self._report: Future[dict[str, Activity]] | None = None

    def process(self, recording: Recording) -> Done:
        self.under_way[recording.name] = _UnderWay()
        try:
            return self.host.call("process", recording)
        finally:
            del self.under_way[recording.name]

    def poll(self, pool: ThreadPoolExecutor, *, stop: bool) -> None:
        """Never waits for the worker, which may be too stuck to answer."""
        if not self.ready:
            return
        news = {}
        if self._report is None or self._report.done():
            news = self._report.result() if self._report and not self._report.exception() else {}
            self._report = pool.submit(self.host.call, "report", stop)
        for name, each in list(self.under_way.items()):
            now = news.get(name, each.activity)
            each.idle_s = each.idle_s + POLL_S if now.steps == each.activity.steps else 0.0
            each.activity = now
            if each.idle_s > self.timeout_s + now.grace_s and self.ready:
                self.ready, self.timed_out = False, True
                self.host.kill()


class Batch:
    def __init__(
        self, root: Path, out_dir: Path, settings: Settings, jobs: int | None, timeout_s: float
    ) -> None:
        self.archive = archive = Archive(root, out_dir, timeout_s)
        if not (recordings := archive.recordings):
            cause = archive.errors[0].strerror if archive.errors else "holds no videos"
            raise SourceError(f"{root}: {cause}{archive.describe_others()}")
        self.out_dir, self.settings, self.jobs, self.timeout_s = out_dir, settings, jobs, timeout_s
        self.rows = {each.name: Row(each.name, "pending") for each in recordings}
        self.skipped: set[str] = set()
        self._sizes = {each.name: each.size() for each in recordings}
        # Those with results come first, so that the summary soon accounts for them.
        self._waiting = deque(sorted(recordings, key=lambda each: not os.path.exists(each.out)))
        self._precisions = first_precisions(recordings)
        self._grown: set[str] = set()
        self._announced: set[str] = set()
        self._stopping = False
        for error in archive.errors:
            folder = Path(error.filename).relative_to(root.absolute()).as_posix()
            self._note(Row(f"{folder}/", "failed", str(error.strerror)))

    def stop(self) -> None:
        """It is safe to call from a signal handler."""
        self._stopping = True

    def run(self, hosts: Sequence[Host]) -> Iterator[Progress]:
        self.out_dir.mkdir(parents=True, exist_ok=True)
        workers = [_Watched(host, self.timeout_s) for host in hosts[: len(self._waiting)]]
        summarised = time.monotonic()
        with ThreadPoolExecutor(2 * len(workers)) as pool:  # Each is served, and asked for reports.
            serving = [pool.submit(self._serve, worker) for worker in workers]
            try:
                while wait(serving, POLL_S).not_done and not (self._stopping or self._all_tried):
                    for worker in workers:
                        worker.poll(pool, stop=False)
                    yield self._progress(workers)
                    if time.monotonic() - summarised > SUMMARY_S:
                        self._summarise()
                        summarised = time.monotonic()
            finally:
                asked, self._stopping = self._stopping, True
                self._wind_down(workers, serving, pool)
        if any(row.status != "pending" for row in self.rows.values()):
            self._notice_lost_results()
            self._summarise()
        if not (asked or self._all_tried):
            for future in serving:
                future.result()  # This raises the reason why no worker is left.
        yield self._progress(workers)

    def _wind_down(
        self, workers: list[_Watched], serving: list[Future[None]], pool: ThreadPoolExecutor
    ) -> None:
        deadline = time.monotonic() + STOPPING_S
        while not all(future.done() for future in serving):
            for worker in workers:
                worker.poll(pool, stop=True)
                if not worker.ready or time.monotonic() > deadline:
                    worker.host.kill()
            wait(serving, POLL_S)

    def _summarise(self) -> None:
        write_summary(self.out_dir, list(self.rows.values()))

    def _notice_lost_results(self) -> None:
        for each in self.archive.recordings:
            if self.rows[each.name].status in FINISHED and not each.out.exists():
                self.skipped.discard(each.name)
                self._note(Row(each.name, "failed", "its results were removed during the batch"))

    @property
    def _all_tried(self) -> bool:
        return all(row.status != "pending" for row in self.rows.values())

    def _serve(self, worker: _Watched) -> None:
        try:
            while self._waiting and not self._stopping:
                jobs = self._start(worker)
                with ThreadPoolExecutor(jobs) as pool:
                    suspects = list(filter(None, pool.map(self._until_crash, [worker] * jobs)))
                self._retry_alone(worker, suspects)
        finally:
            worker.host.close()
            worker.ready = False

    def _start(self, worker: _Watched) -> int:
        worker.ready = worker.timed_out = False
        worker.host.start()
        loaded: Loaded = worker.host.call("load", self.settings)
        first = self._precisions.setdefault(loaded.weights, loaded.precision)
        if self.settings.precision == "auto" and loaded.precision != first:
            try:
                loaded = worker.host.call("switch_precision", first)
                self._announce(f"keeping {first}, the precision of this batch's first results")
            except CrashError:
                raise
            except AvpdnError as error:
                mixed = f"this batch began in {first} and goes on in {loaded.precision}"
                self._announce(f"{mixed}: {error}", logging.WARNING)
        worker.ready = True
        self._announce(loaded.description)
        return self.jobs or loaded.jobs

    def _announce(self, message: str, level: int = logging.INFO) -> None:
        if message not in self._announced:
            self._announced.add(message)
            log.log(level, "%s", message)

    def _until_crash(self, worker: _Watched) -> Recording | None:
        while not self._stopping:
            try:
                recording = self._waiting.popleft()
            except IndexError:
                break
            try:
                self._process(worker, recording)
            except CrashError:
                return recording
        return None

    def _retry_alone(self, worker: _Watched, suspects: list[Recording]) -> None:
        """Any of them may have stopped the worker. Alone, only the guilty one does so again."""
        crashed = True
        for recording in suspects:
            for tries_left in reversed(range(TRIES_ALONE)):
                if self._stopping:
                    return
                if crashed:
                    self._start(worker)
                try:
                    self._process(worker, recording)
                    crashed = False
                    break
                except CrashError as error:
                    crashed = True
                    if (worker.timed_out or not tries_left) and not self._stopping:
                        hung = f"timed out: nothing could be read for {self.timeout_s:g} s"
                        cause = hung if worker.timed_out else f"{error} on each try"
                        self._note(Row(recording.name, "failed", cause))
                        break

    def _process(self, worker: _Watched, recording: Recording) -> None:
        row, skipped, grew = worker.process(recording)
        if grew and recording.name not in self._grown:
            log.info("%s: grew while it was read, and will be done again", printable(row.file))
            self._grown.add(recording.name)
            self._waiting.append(recording)
            return
        if skipped:
            self.skipped.add(row.file)
        self._note(row)

    def _note(self, row: Row) -> None:
        self.rows[row.file] = row
        if row.cause:
            log.warning("%s: %s: %s", printable(row.file), row.status, row.cause)

    def _progress(self, workers: list[_Watched]) -> Progress:
        under_way = {n: e.activity for w in workers for n, e in list(w.under_way.items())}
        files = frames = done = left = 0
        for name, size in self._sizes.items():
            row = self.rows[name]
            files += row.status != "pending"
            if name not in self.skipped:
                settled = Activity(frames=row.frames or 0, share=row.status != "pending")
                now = under_way.get(name, settled)
                frames, done = frames + now.frames, done + int(now.share * size)
                left += size - int(now.share * size)
        return Progress(files, frames, done, left)
