"""The process that a `Worker` lives in."""

import multiprocessing
import os
import signal
from contextlib import suppress
from multiprocessing.managers import BaseManager
from threading import Thread
from typing import Any, Protocol

from avpdn_stream.core.errors import AvpdnError


class CrashError(AvpdnError):
    """The worker's process is gone."""


class Host(Protocol):
    def start(self) -> None:
        """With a new worker, in place of any before it."""

    def call(self, method: str, *arguments: Any) -> Any:
        """One of the worker's methods. Safe from several threads."""

    def close(self) -> None: ...


def _make_worker() -> object:
    from avpdn_stream.archive.worker import Worker

    return Worker()


def _depend_on_parent() -> None:
    """The parent decides when to stop, and a worker must not outlive one that was killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=watch, daemon=True).start()


class _Manager(BaseManager): ...


_Manager.register("worker", _make_worker)


class LocalHost:
    def __init__(self) -> None:
        self._manager: Any = None

    def start(self) -> None:
        self.close()
        manager: Any = _Manager(ctx=multiprocessing.get_context("spawn"))
        try:
            manager.start(_depend_on_parent)
            self._manager, self._worker = manager, manager.worker()
        except (EOFError, OSError) as error:
            raise CrashError("the worker's process did not start") from error

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._worker, method)(*arguments)
        except (EOFError, OSError) as error:
            raise CrashError("the worker's process crashed or was killed") from error

    def close(self) -> None:
        manager, self._manager = self._manager, None
        if manager is not None:
            with suppress(OSError):
                manager.shutdown()
