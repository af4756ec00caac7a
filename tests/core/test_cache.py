"""A cache that cannot be written costs time, and never the run."""

import errno
import os
import subprocess

import pytest

from avpdn_stream import AvpdnError
from avpdn_stream.core.cache import cached
from tests.command import COMMAND, lines_in

FULL = os.strerror(errno.ENOSPC)


@pytest.mark.parametrize(
    "error", [OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)), AvpdnError(f"OSError: {FULL}")]
)
def test_a_full_cache_is_passed_over_once(tmp_path, monkeypatch, error):
    monkeypatch.setenv("AVPDN_CACHE", str(tmp_path))
    tries = []

    def make(path):
        tries.append(path)
        path.write_text("half")
        if path.parent == tmp_path:
            raise error
        path.write_text("whole")

    assert [cached("a.txt", tmp_path, make).read_text() for _ in range(2)] == ["whole"] * 2
    assert len(tries) == 2
    assert not list(tmp_path.glob("*.txt"))


def test_other_failures_are_not_retried(tmp_path, monkeypatch):
    monkeypatch.setenv("AVPDN_CACHE", str(tmp_path))
    with pytest.raises(ZeroDivisionError):
        cached("a.txt", tmp_path, lambda path: 1 / 0)


def test_the_clip_and_the_conversion_with_a_really_full_disk(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64k none "$0" && exec "$@"']
    (full := tmp_path / "full").mkdir()
    if subprocess.run(["env", *mount, full, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    run = [*COMMAND, "run", "--synthetic", "--device", "cpu", "--out", tmp_path / "a.jsonl"]
    environment = os.environ | {"AVPDN_CACHE": str(full)}
    done = subprocess.run([*mount, full, *run], env=environment, capture_output=True, text=True)
    assert (done.returncode, lines_in(tmp_path / "a.jsonl")) == (0, 100), done.stderr
    assert "short of room" in done.stderr
