"""The process that a `Worker` lives in: a child of this one, or a Ray actor."""

import logging
import multiprocessing
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.managers import BaseManager
from threading import Thread
from typing import Any, Protocol
from unittest import mock

from avpdn_stream.core.devices import usable_cores
from avpdn_stream.core.errors import AvpdnError, UsageError, one_line
from avpdn_stream.core.installation import require_extra

CORES_PER_MODEL = 4
_CALLS_AT_ONCE = 256  # This is more than any number of jobs, so that `report` always gets through.

log = logging.getLogger(__name__)


class CrashError(AvpdnError):
    """The worker's process is gone."""


class Host(Protocol):
    def start(self) -> None:
        """Starts a new worker, in place of any before it."""

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls one of the worker's methods. Several threads may do so at once."""

    def close(self) -> None: ...

    def kill(self) -> None:
        """Ends even a worker that hangs. The calls that wait for it raise CrashError."""


def _make_worker() -> object:
    from avpdn_stream.archive.worker import Worker  # By now, signals are handled.

    return Worker()


def _depend_on_parent() -> None:
    """The parent decides when to stop, and a worker must not outlive one that was killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM):  # They often go to the whole process group.
        signal.signal(number, lambda *_: None)
    Thread(target=watch, daemon=True).start()


class _Manager(BaseManager): ...


_Manager.register("worker", _make_worker)


class LocalHost:
    def __init__(self) -> None:
        self._manager: Any = None

    def start(self) -> None:
        self.close()
        # A fork would copy threads' locks, and a fork server dies of a signal to the group.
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

    def kill(self) -> None:
        if manager := self._manager:
            manager._process.kill()  # `shutdown` would first wait for the worker to answer.


class RayHost:
    def __init__(self, *, cores: int | None) -> None:
        """Without `cores`, it takes a GPU."""
        self.cores = cores
        self._actor: Any = None

    def start(self) -> None:
        import ray

        from avpdn_stream.archive.worker import Worker

        self.close()
        share = {"num_cpus": self.cores} if self.cores else {"num_cpus": 1, "num_gpus": 1}
        actor = ray.remote(max_concurrency=_CALLS_AT_ONCE, **share)(Worker)
        self._actor = actor.remote(self.cores)

    def call(self, method: str, *arguments: Any) -> Any:
        import ray

        try:
            return ray.get(getattr(self._actor, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise CrashError("the worker's process crashed, was killed or lost its node") from error

    def close(self) -> None:
        import ray

        if self._actor is not None:
            ray.kill(self._actor)

    kill = close


@contextmanager
def ray_hosts(address: str, device: str) -> Iterator[list[RayHost]]:
    if ":" in device:
        raise UsageError("with --ray, Ray assigns the GPUs: give --device auto, cuda or cpu")
    require_extra("ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # The token is for this run alone: Ray would otherwise store one in the home folder.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        # Despite its name, this keeps Ray on loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    own = {"num_cpus": usable_cores(), "include_dashboard": False} if address == "local" else {}
    try:
        # Even with usage reporting off, Ray's API server asks cloud metadata services who they are.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise AvpdnError(f"cannot use Ray at {address}: {one_line(error)}") from error
    try:
        hosts = _share_out([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
        log.info("asking Ray for workers, up to %d; each starts once there is room", len(hosts))
        yield hosts
    finally:
        ray.shutdown()


def _share_out(nodes: list[dict[str, float]], device: str) -> list[RayHost]:
    gpus = 0 if device == "cpu" else sum(int(node.get("GPU", 0)) for node in nodes)
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if gpus:
        return [RayHost(cores=None) for _ in range(gpus)]
    if device == "cuda" or not cores:
        raise AvpdnError(f"the Ray cluster has no {'GPU' if device == 'cuda' else 'CPU'}")
    # All have one size, so that any worker fits wherever another has left.
    share = min(CORES_PER_MODEL, *cores)
    return [RayHost(cores=share) for count in cores for _ in range(count // share)]
