import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from avpdn_stream.core.installation import DEFAULT_WEIGHTS

os.environ.setdefault("OMP_NUM_THREADS", "1")  # torch's threads would spin against each other
# The processes that tests start run this checkout, and fail on our own deprecated calls.
_TESTS = Path(__file__).parent
_PATHS = (_TESTS / "strict", _TESTS.parent, os.environ.get("PYTHONPATH"))
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, _PATHS)))


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` must also work on a machine that has only torch, timm and pytest."""
    if config.getoption("markexpr") == "gpu" and collection_path.name.startswith("test_"):
        wanted = ("test_gpu.py", "test_formats.py") if find_spec("av") else ("test_gpu.py",)
        return collection_path.name not in wanted or None
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A logged file name that is not UTF-8 would end the whole run, as xdist cannot send it."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("AVPDN_CACHE", str(shared / "cache"))


@pytest.fixture(autouse=True)
def _needs_gpu(request):
    """Asking for the GPU tests and getting none must not look like success."""
    if request.node.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            asked = request.config.getoption("markexpr") == "gpu"
            (pytest.fail if asked else pytest.skip)("no CUDA device")


@pytest.fixture(scope="session")
def shipped():
    from avpdn_stream.model.weights import Weights

    return Weights.open(DEFAULT_WEIGHTS)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """37 frames of H.264 with B-frames."""
    from tests.clips import write_clip

    return write_clip(tmp_path_factory.mktemp("clips") / "clean.mp4", count=37)


@pytest.fixture
def server(tmp_path):
    from tests.rtsp_server import RtspServer

    with RtspServer(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def live_clip(tmp_path_factory):
    """One round of the marker's path, encoded as a camera would."""
    from tests.clips import LOW_DELAY, write_clip
    from tests.marker import PERIOD

    return write_clip(tmp_path_factory.mktemp("live") / "a.mp4", count=PERIOD, options=LOW_DELAY)


@pytest.fixture
def camera(server, live_clip):
    from tests.rtsp_server import Camera

    with Camera(server, "room", live_clip) as publishing:
        yield publishing


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    from tests.command import launch_chromium

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()
