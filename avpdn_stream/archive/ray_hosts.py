"""Workers as Ray actors: one for each GPU, or for each share of a node's cores."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from avpdn_stream.archive.hosts import CrashError
from avpdn_stream.archive.worker import Worker
from avpdn_stream.core.devices import CORES_VARIABLE, usable_cores
from avpdn_stream.core.errors import AvpdnError, UsageError, one_line
from avpdn_stream.core.installation import require_extra

CORES_PER_MODEL = 4
_CALLS_AT_ONCE = 256  # more than any number of jobs, so that `progress` always gets through

log = logging.getLogger(__name__)


class _Actor(Worker):
    def __init__(self, cores: int | None) -> None:
        super().__init__()
        if cores:
            os.environ[CORES_VARIABLE] = str(cores)


class RayHost:
    def __init__(self, *, cores: int | None) -> None:
        """Without `cores`, it takes a GPU."""
        self.cores = cores
        self._actor: Any = None

    def start(self) -> None:
        import ray

        self.close()
        share = {"num_cpus": self.cores} if self.cores else {"num_cpus": 1, "num_gpus": 1}
        actor = ray.remote(max_concurrency=_CALLS_AT_ONCE, **share)(_Actor)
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


@contextmanager
def ray_hosts(address: str, device: str) -> Iterator[list[RayHost]]:
    if ":" in device:
        raise UsageError("with --ray, Ray assigns the GPUs: give --device auto, cuda or cpu")
    require_extra("ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # A token for this run alone: Ray would otherwise store one in the home folder.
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
    # One size for all, so that any worker fits wherever another has left.
    share = min(CORES_PER_MODEL, *cores)
    return [RayHost(cores=share) for count in cores for _ in range(count // share)]
