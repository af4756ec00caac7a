"""Hands recordings to workers, and outlives the workers that crash."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.archive.hosts import CrashError, Host
from avpdn_stream.archive.recordings import Recording, find_recordings
from avpdn_stream.archive.summary import Row, write_summary
from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.files import printable
from avpdn_stream.settings import Settings

TRIES_ALONE = 2  # for a recording that was under way when its worker died
POLL_S, SUMMARY_S = 0.25, 10

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    files: int  # finished, also by earlier runs
    frames: int  # examined in this run
    done_bytes: int  # of the recordings, by this run
    left_bytes: int


class Batch:
    def __init__(self, archive: Path, out_dir: Path, settings: Settings, jobs: int | None) -> None:
        recordings, errors = find_recordings(archive, out_dir)
        if not recordings:
            raise SourceError(f"{archive}: {errors[0].strerror if errors else 'holds no videos'}")
        self.out_dir, self.settings, self.jobs = out_dir, settings, jobs
        self.rows = {each.name: Row(each.name, "pending") for each in recordings}
        self.skipped: set[str] = set()
        self._sizes = {each.name: _size(each) for each in recordings}
        # Those with results first, so that the summary soon accounts for them.
        self._waiting = deque(sorted(recordings, key=lambda each: not os.path.exists(each.out)))
        self._ready: set[Host] = set()
        self._announced: set[str] = set()
        self._stopping = False
        for error in errors:
            folder = Path(error.filename).relative_to(archive.absolute()).as_posix()
            self._note(Row(f"{folder}/", "failed", str(error.strerror)))

    def stop(self) -> None:
        """Safe from a signal handler."""
        self._stopping = True

    def run(self, hosts: Sequence[Host]) -> Iterator[Progress]:
        self.out_dir.mkdir(parents=True, exist_ok=True)
        hosts, summarised = hosts[: len(self._waiting)], time.monotonic()
        with ThreadPoolExecutor(len(hosts)) as pool:
            serving = [pool.submit(self._serve, host) for host in hosts]
            try:
                while wait(serving, POLL_S).not_done and not (self._stopping or self._all_tried):
                    yield self._progress()
                    if time.monotonic() - summarised > SUMMARY_S:
                        write_summary(self.out_dir, list(self.rows.values()))
                        summarised = time.monotonic()
            finally:
                asked, self._stopping = self._stopping, True
                while wait(serving, 0.02).not_done:
                    for host in hosts:
                        with suppress(CrashError):
                            host.call("stop") if host in self._ready else host.close()
        if any(row.status != "pending" for row in self.rows.values()):
            write_summary(self.out_dir, self.rows.values())
        if not (asked or self._all_tried):
            for future in serving:
                future.result()  # why no worker is left
        yield self._progress()

    @property
    def _all_tried(self) -> bool:
        return all(row.status != "pending" for row in self.rows.values())

    def _serve(self, host: Host) -> None:
        try:
            while self._waiting and not self._stopping:
                jobs = self._start(host)
                with ThreadPoolExecutor(jobs) as pool:
                    suspects = list(filter(None, pool.map(self._until_crash, [host] * jobs)))
                self._retry_alone(host, suspects)
        finally:
            self._ready.discard(host)
            host.close()

    def _start(self, host: Host) -> int:
        self._ready.discard(host)
        host.start()
        description, jobs = host.call("load", self.settings)
        self._ready.add(host)
        if description not in self._announced:
            self._announced.add(description)
            log.info("%s", description)
        return self.jobs or jobs

    def _until_crash(self, host: Host) -> Recording | None:
        while not self._stopping:
            try:
                recording = self._waiting.popleft()
            except IndexError:
                break
            try:
                self._process(host, recording)
            except CrashError:
                return recording
        return None

    def _retry_alone(self, host: Host, suspects: list[Recording]) -> None:
        """Any of them may have crashed the worker. Alone, only the guilty one does so again."""
        crashed = True
        for recording in suspects:
            for tries_left in reversed(range(TRIES_ALONE)):
                if self._stopping:
                    return
                if crashed:
                    self._start(host)
                try:
                    self._process(host, recording)
                    crashed = False
                    break
                except CrashError as error:
                    crashed = True
                    if not (tries_left or self._stopping):
                        self._note(Row(recording.name, "failed", f"{error} on each try"))

    def _process(self, host: Host, recording: Recording) -> None:
        row, skipped = host.call("process", recording)
        if skipped:
            self.skipped.add(row.file)
        self._note(row)

    def _note(self, row: Row) -> None:
        self.rows[row.file] = row
        if row.cause:
            log.warning("%s: %s: %s", printable(row.file), row.status, row.cause)

    def _progress(self) -> Progress:
        shares: dict[str, tuple[int, float]] = {}
        for host in list(self._ready):
            with suppress(CrashError):
                shares |= host.call("progress")
        files = frames = done = left = 0
        for name, size in self._sizes.items():
            row = self.rows[name]
            files += row.status != "pending"
            if name not in self.skipped:
                whole = (0, 0.0) if row.status == "pending" else (row.frames or 0, 1.0)
                count, share = shares.get(name, whole)
                frames, done = frames + count, done + int(share * size)
                left += size - int(share * size)
        return Progress(files, frames, done, left)


def _size(recording: Recording) -> int:
    try:
        return recording.source.stat().st_size
    except OSError:  # the worker will name the cause
        return 0
