"""The command's contract, with the shipped weights."""

import json
import os
import re
import resource
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from avpdn_stream.cli import main
from tests.clips import decode, packet_spans, write_clip
from tests.command import avpdn, lines_in, records, run_file, started, wait_for


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    path = write_clip(tmp_path_factory.mktemp("long") / "a.h264", count=50)
    path.write_bytes(path.read_bytes() * 400)
    return path


def test_records_and_run_file(clip, shipped):
    done = avpdn("run", clip, "--out", "boxes.jsonl", "--threshold", 0, "--device", "cpu")
    assert (done.returncode, done.stdout) == (0, "")
    assert "engine openvino" in done.stderr
    assert "complete: 37 frames" in done.stderr
    assert sorted(os.listdir()) == ["boxes.jsonl", "boxes.run.json"]
    written = records("boxes.jsonl")
    assert [record["frame"] for record in written] == list(range(37))
    assert list(written[0]) == [
        "feed",
        "frame",
        "time_s",
        "width",
        "height",
        "roi",
        "scene",
        "boxes",
    ]
    scores = [box["score"] for box in written[0]["boxes"]]
    assert len(scores) > 1
    assert scores == sorted(scores, reverse=True)
    run = run_file("boxes.jsonl")
    assert (run["format_version"], run["status"], run["decoder"]) == (1, "complete", "pyav")
    assert run["frames"] == {"decoded": 37, "processed": 37, "dropped": 0}
    assert run["weights"]["sha256"] == shipped.sha256


def test_the_synthetic_clip_to_standard_output():
    done = avpdn("run", "--synthetic", "--out", "-")
    assert "synthetic" in done.stderr
    assert [json.loads(line)["frame"] for line in done.stdout.splitlines()] == list(range(100))
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("missing.mp4 --out new.jsonl", 1, "missing.mp4: No such file"),
        ("a.mp4 --out new.jsonl --weights missing", 1, "missing: No such file"),
        ("a.mp4 --out new.jsonl --device cuda:99", 1, "needs a GPU"),
        ("a.mp4", 2, "say where the results go"),
        ("--out new.jsonl", 2, "give a SOURCE"),
        ("a.mp4 --out old.jsonl", 2, "--overwrite"),
        ("a.mp4 --out a.mp4 --overwrite", 2, "is an input"),
        ("a.mp4 --annotate ./a.mp4 --overwrite", 2, "is an input"),
        ("a.mp4 --out new.jsonl --events new.jsonl", 2, "two outputs"),
        ("a.mp4 --out new.jsonl --threshold 50", 2, "from 0 to 1"),
        ("a.mp4 --annotate a.mp4/{time}.mp4", 2, "cannot be written"),
        ("a.mp4 --out new.jsonl --fps 30", 2, "its own times"),
        ("a.mp4 --out new.jsonl --start 1:00", 2, "past the end"),
        ("a.mp4 --out {room}.jsonl", 2, "not {room}"),
    ],
)
def test_refusals_are_one_line_and_touch_nothing(clip, tmp_path, arguments, status, cause):
    before = {"a.mp4": clip.read_bytes(), "old.jsonl": b"{}\n"}
    for name, data in before.items():
        (tmp_path / name).write_bytes(data)
    done = avpdn("run", *arguments.split())
    (line,) = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (status, True), line
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "url", ["rtsp://lab:hu sh/1@127.0.0.1/a", "rtsp:/lab:hush@127.0.0.1", "rtsp://127.0.0.1?k=hush"]
)
@pytest.mark.parametrize(
    "arguments",
    [
        "URL",
        "doctor URL",
        "batch URL --out results",
        "eval URL",
        "eval a.jsonl --labels URL",
        "report URL",
        "run --pipeline URL",
        *(
            f"run a.mp4 --out - --{flag} URL"
            for flag in ("weights", "events", "roi", "view", "fps")
        ),
    ],
)
def test_a_url_in_the_wrong_place_shows_no_password(arguments, url):
    done = CliRunner().invoke(main, [url if word == "URL" else word for word in arguments.split()])
    assert (done.exit_code, os.listdir()) == (2, [])
    assert not re.search("hush|hu sh|sh/1", done.output), done.output


def test_damage_is_exit_3(tmp_path):
    path = write_clip(tmp_path / "a.mkv")
    os.truncate(path, packet_spans(path)[7][1])
    done = avpdn("run", path, "--out", "boxes.jsonl")
    assert (done.returncode, "near frame" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("number", "status", "claim"),
    [(signal.SIGINT, 130, "interrupted"), (signal.SIGTERM, 143, "interrupted"), (9, -9, "running")],
)
def test_signals_leave_whole_lines_playable_video_and_a_true_status(
    long_clip, number, status, claim
):
    with started("run", long_clip, "--out", "boxes.jsonl", "--annotate", "out.mp4") as run:
        wait_for(lambda: lines_in("boxes.jsonl") > 45)
        run.send_signal(number)
        assert run.wait(30) == status
    written, frames = len(records("boxes.jsonl")), len(decode("out.mp4"))
    assert run_file("boxes.jsonl")["status"] == claim
    assert 12 <= frames <= written if number == 9 else frames == written


def test_a_closed_pipe_ends_it_quietly(long_clip):
    with started("run", long_clip, "--out", "-", stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.stdout.close()
        assert run.wait(30) == 141
        assert "Traceback" not in run.stderr.read()


@pytest.mark.parametrize("more", [[], ["--annotate", "out.mp4"]])
def test_a_full_disk(long_clip, clip, more):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    avpdn("run", clip, "--out", "-")  # the conversion needs more room
    done = avpdn("run", long_clip, "--out", "boxes.jsonl", *more, preexec_fn=limit_files)
    assert done.returncode == 1
    assert "File too large" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    run = run_file("boxes.jsonl")
    assert (run["status"], run["records"]) == ("failed", len(records("boxes.jsonl")))


WATCHED = """
import atexit, sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and print(event, file=sys.stderr))
atexit.register(lambda: print(*(name for name, module in sys.modules.items() if module)))
from avpdn_stream.cli import main
main()
"""


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", {"torch", "numpy", "av"}),
        (
            "run {} --out a.jsonl --device cpu",
            {"torch", "scipy", "pandas", "avpdn_stream.training", "openvino_telemetry"},
        ),
    ],
)
def test_no_heavy_import_and_no_network(clip, arguments, unwanted):
    outside_ci = {name: value for name, value in os.environ.items() if name != "CI"}
    command = [sys.executable, "-c", WATCHED, *arguments.format(clip).split()]
    done = subprocess.run(command, capture_output=True, text=True, env=outside_ci, check=True)
    assert "click" in done.stdout.split()
    assert not unwanted & set(done.stdout.split())
    assert "socket." not in done.stderr
