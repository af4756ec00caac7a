"""Where decoded frames wait for the model."""

from collections import deque
from collections.abc import Sequence
from threading import Condition

from avpdn_stream.stream.feed import Feed, Job


class Inbox:
    """A file waits for room; a live feed replaces its waiting frame. Feeds are served in turn."""

    def __init__(self, feeds: Sequence[Feed], room: int) -> None:
        self._room = room  # for each file
        self._waiting: dict[Feed, deque[Job]] = {feed: deque() for feed in feeds}
        self._turns = list(feeds)  # the one served longest ago comes first
        self._running = len(feeds)
        self._closed = False
        self._changed = Condition()

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    @property
    def others_running(self) -> bool:
        """Asked by a feed that has not yet ended."""
        return self._running > 1

    def put(self, job: Job) -> None:
        feed, waiting = job.feed, self._waiting[job.feed]
        with self._changed:
            self._changed.wait_for(lambda: self._closed or len(waiting) < self._room)
            if self._closed:
                feed.discarded += 1
            elif waiting and feed.source.live:
                waiting[0] = job
                feed.discarded += 1
            else:
                waiting.append(job)
                self._changed.notify_all()

    def take(self, most: int) -> list[Job]:
        """Waits for at least one frame. Empty once there will be no more."""
        jobs: list[Job] = []
        with self._changed:
            self._changed.wait_for(lambda: len(self) or self._closed or not self._running)
            for _ in range(min(most, len(self))):
                feed = next(feed for feed in self._turns if self._waiting[feed])
                jobs.append(self._waiting[feed].popleft())
                self._turns.remove(feed)
                self._turns.append(feed)
            self._changed.notify_all()
        return jobs

    def feed_ended(self) -> None:
        with self._changed:
            self._running -= 1
            self._changed.notify_all()

    def discard(self, jobs: Sequence[Job]) -> None:
        with self._changed:
            for job in jobs:
                job.feed.discarded += 1

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self.discard(self.take(len(self)))
