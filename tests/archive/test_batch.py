"""`batch`, with the shipped weights and real worker processes."""

import os
import signal
from contextlib import suppress
from importlib.util import find_spec

import pandas
import psutil
import pytest

from tests.clips import packet_spans, write_clip
from tests.command import avpdn, lines_in, records, run_file, started, wait_for

NAMES = ("=1+1.mp4", "a/<b>.MP4", "a/b/{feed} é.mkv", "long.h264")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    (root / "a/b").mkdir(parents=True)
    for name in NAMES:
        write_clip(root / name, count=10)
    (root / "long.h264").write_bytes((root / "long.h264").read_bytes() * 15)
    (root / "a/._junk.mp4").write_text("from macOS")
    (root / "a/notes.txt").write_text("not a video")
    (root / "a/loop").symlink_to(root)
    return root


@pytest.fixture(scope="module")
def clean(archive, tmp_path_factory):
    out = tmp_path_factory.mktemp("clean")
    done = avpdn("batch", archive, "--out-dir", out)
    assert done.returncode == 0, done.stderr
    assert {"1 .txt", "1 hidden"} == set(
        done.stderr.split("passed over ")[1].split(";")[0].split(", ")
    )
    return out


def results(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*.jsonl")}


def summary(out):
    return pandas.read_csv(out / "summary.csv", index_col="file", keep_default_na=False)


def test_the_tree_is_mirrored_with_the_records_of_run(archive, clean, tmp_path):
    wanted = {f"{name}{end}" for name in NAMES for end in (".jsonl", ".events.jsonl")}
    assert set(map(str, results(clean))) == wanted
    avpdn("run", archive / NAMES[2], "--out", tmp_path / "alone.jsonl")
    assert records(clean / f"{NAMES[2]}.jsonl") == records(tmp_path / "alone.jsonl")
    table = summary(clean)
    assert list(table.index) == ["'=1+1.mp4", *NAMES[1:]]
    assert list(table.frames) == [10, 10, 10, 150]
    assert list(table.sightings) == [lines_in(clean / f"{name}.events.jsonl") for name in NAMES]
    assert set(table.status) == {"complete"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_it_goes_on_after_a_kill(archive, clean, tmp_path, number):
    with started("batch", archive, "--out-dir", tmp_path, "--jobs", 1) as batch:
        wait_for(lambda: lines_in(tmp_path / "long.h264.jsonl"))
        children = psutil.Process(batch.pid).children()
        batch.send_signal(number)
        assert batch.wait(30) == {signal.SIGKILL: -9, signal.SIGINT: 130}[number]
        wait_for(lambda: not any(map(is_running, children)))
    assert run_file(tmp_path / "long.h264.jsonl")["status"] in ("running", "interrupted")
    os.truncate(tmp_path / f"{NAMES[0]}.jsonl", 500)  # as after a power cut
    done = avpdn("batch", archive, "--out-dir", tmp_path)
    assert "4 complete (2 from an earlier run)" in done.stderr
    assert results(tmp_path) == results(clean)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_two_at_once(archive, clean, tmp_path):
    command = ("batch", archive, "--out-dir", tmp_path)
    with started(*command) as first, started(*command) as second:
        assert (first.wait(120), second.wait(120)) == (0, 0)
    assert results(tmp_path) == results(clean)


def test_other_results_are_neither_trusted_nor_replaced(tmp_path, shipped):
    source, out = write_clip(tmp_path / "a.mp4", count=3), tmp_path / "out"

    def verdict(*flags):
        before = results(out)
        done = avpdn("batch", tmp_path, "--out-dir", out, *flags)
        assert done.returncode == 0 or results(out) == before
        return done.returncode, done.stderr

    assert verdict()[0] == 0
    os.utime(source, (1, 1))
    assert "1 complete (1 from an earlier run)" in verdict("--overwrite")[1]
    status, log = verdict("--threshold", 0.01)
    assert (status, "its results are from --threshold" in log) == (1, True)
    (other := tmp_path / "other").write_bytes(
        shipped.path.read_bytes().replace(b"polyp", b"POLYP", 1)
    )
    assert "from other weights" in verdict("--weights", other)[1]
    source.write_bytes(source.read_bytes().replace(b"x264", b"X264"))
    assert "recording has changed" in verdict()[1]
    assert summary(out).status["a.mp4"] == "conflict"
    assert "1 complete (0 from an earlier run)" in verdict("--overwrite")[1]


# The worker's process crashes, waits for ever, or waits for ever while it holds the GIL.
BAD_DECODER = """
import av, ctypes, os, signal, time
real = av.open
def bad_open(file, *arguments, **options):
    name = os.path.basename(str(getattr(file, "name", file)))
    if "crash" in name:
        signal.raise_signal(signal.SIGSEGV)
    if "hang" in name or "freeze" in name:
        open("stuck", "w").close()
        while True:
            (time if "hang" in name else ctypes.PyDLL(None)).sleep(600)
    return real(file, *arguments, **options)
av.open = bad_open
"""


def with_bad_decoder(folder):
    (folder / "sitecustomize.py").write_text(BAD_DECODER)
    paths = os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])
    return {"cwd": folder, "env": os.environ | {"PYTHONPATH": paths}}


def test_a_read_that_hangs_times_out_and_the_batch_goes_on(tmp_path):
    for name in ("a-hang.mp4", "b.mp4"):
        write_clip(tmp_path / name, count=3)
    os.mkfifo(tmp_path / "c-pipe.mp4")
    done = avpdn(
        "batch", ".", "--out-dir", "out", "--read-timeout", 3, **with_bad_decoder(tmp_path)
    )
    table = summary(tmp_path / "out")
    assert (done.returncode, list(table.status)) == (1, ["failed", "complete", "failed"])
    assert "timed out" in table.cause["a-hang.mp4"]


def test_a_signal_to_the_group_ends_a_batch_whose_worker_is_stuck(tmp_path):
    write_clip(tmp_path / "freeze.mp4", count=3)
    options = with_bad_decoder(tmp_path) | {"start_new_session": True}
    with started("batch", ".", "--out-dir", "out", **options) as batch:
        wait_for((tmp_path / "stuck").exists, 200)
        children = psutil.Process(batch.pid).children()
        os.killpg(batch.pid, signal.SIGTERM)
        assert batch.wait(60) == 143
        wait_for(lambda: not any(map(is_running, children)))
        assert "Traceback" not in batch.stderr.read()


def test_bad_recordings_stop_no_others(tmp_path):
    for name in ("a.mp4", "b-crash.mp4", "c-cut.mkv", "e.mp4"):
        write_clip(tmp_path / name)
    os.truncate(tmp_path / "c-cut.mkv", packet_spans(tmp_path / "c-cut.mkv")[7][1])
    (tmp_path / os.fsdecode(b"d-\xfc.mp4")).write_text("not a video")
    done = avpdn("batch", tmp_path, "--out-dir", tmp_path / "out", **with_bad_decoder(tmp_path))
    table = summary(tmp_path / "out")
    assert done.returncode == 1
    assert list(table.status) == ["complete", "failed", "damaged", "failed", "complete"]
    for cause, word in zip(table.cause[1:4], ("crashed", "near frame", "not a video"), strict=True):
        assert word in cause
    assert "Traceback" not in done.stderr


def test_bad_weights_fail_once(archive, tmp_path):
    done = avpdn("batch", archive, "--out-dir", tmp_path, "--weights", "missing")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)


@pytest.mark.skipif(not find_spec("ray"), reason="Ray has no build for this Python")
def test_ray_with_a_worker_killed_in_mid_file(archive, clean, tmp_path):
    long = tmp_path / "long.h264.jsonl"
    with started(
        "batch", archive, "--out-dir", tmp_path, "--ray", "local", "--device", "cpu"
    ) as batch:
        wait_for(lambda: lines_in(long) or batch.poll() is not None, 120)
        family = psutil.Process(batch.pid).children(recursive=True)
        (worker,) = [p for p in family if str(long) in [file.path for file in p.open_files()]]
        assert worker.cmdline()[0].startswith("ray::")
        worker.kill()
        assert run_file(long)["status"] == "running"
        # The API server is what would ask cloud metadata services.
        alive = [process for process in family if process != worker and is_running(process)]
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in alive)
        listening = [c for p in alive for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} <= {
            "127.0.0.1",
            "::ffff:127.0.0.1",
        }
        assert batch.wait(200) == 0, batch.stderr.read()
    assert results(tmp_path) == results(clean)
