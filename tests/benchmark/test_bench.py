"""That the benchmark measures, and says what it measured. No speed is asserted."""

import json
import re
from itertools import islice
from pathlib import Path
from threading import Event
from unittest import mock

import pytest
from click.testing import CliRunner

from avpdn_stream import AvpdnError, Settings
from avpdn_stream.benchmark import doctor, measuring, reporting, timing
from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.video import Replay
from avpdn_stream.cli.bench import bench
from avpdn_stream.core import devices
from avpdn_stream.video.sources import decoder_choice
from avpdn_stream.video.sources.capture import Card, Mode
from avpdn_stream.video.sources.file import VideoFile
from bench import ROOT
from tests.command import avpdn

QUICK = ("--seconds", 0.1, "--repeats", 2)


def test_a_rate_leaves_out_the_warm_up_and_waits_for_queued_work():
    clock = mock.Mock(now=0.0)

    def steps():
        clock.now += 100  # loading
        while True:
            clock.now += 0.125
            yield

    def finish():
        clock.now += 2

    with mock.patch.object(timing.time, "perf_counter", lambda: clock.now):
        assert timing.rate(steps(), 2, finish) == 16 / 4


def test_the_generated_clip_has_every_frame_and_replays_without_a_gap():
    path = recording(160, 90, 1, 100)
    assert [f.time_s for f in VideoFile(path).frames(Event())] == [n / 25 for n in range(100)]
    frames = islice(Replay(path, "auto", "cpu").frames(Event()), 210)
    assert [frame.frame for frame in frames] == list(range(210))


def test_the_command_reports_every_part(clip, tmp_path):
    done = avpdn("bench", clip, *QUICK, "--batch", 2, "--feeds", 1, "--feeds", 2, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    for row in (
        "decoding alone",
        "batch 2",
        "2 files",
        "1 live feed",
        "limited by",
        "first record",
    ):
        assert row in done.stdout
    report = json.loads((tmp_path / "bench.json").read_text())
    assert report["complete"] and report["model"]["trained"] and report["source"]["width"] == 320
    spread, delay = report["files"][1]["frames_per_s"], report["live"][0]["delay_ms"]
    assert 0 < spread["low"] <= spread["median"] <= spread["high"]
    assert 0 < delay["p50"] <= delay["p95"] <= delay["p99"]
    assert (tmp_path / "bench.png").stat().st_size
    assert avpdn("bench", clip, "--out", tmp_path).returncode == 2


def test_a_preset_without_pyav_says_what_is_untrained_and_left_out():
    plan = measuring.Plan(preset="avpdn-lite", batches=(1,), seconds=0.01, repeats=1)
    with mock.patch.object(measuring, "find_spec", return_value=None):
        *_, report = measuring.measure(plan, Settings(engine="eager"))
    table = reporting.as_table(report)
    assert "RANDOM weights" in table and "PyAV is not installed" in table


@pytest.mark.parametrize("most", [0, 1, 5, 9])
def test_the_search_finds_the_most_live_feeds(most):
    timer, report = mock.Mock(live=lambda n: {"feeds": n, "held": n <= most}), {}
    list(measuring._live(report, timer, guess=8))
    assert report["live_feeds_held"] == most


def test_a_url_is_refused_without_its_password():
    done = avpdn("bench", "rtsp://me:secret@127.0.0.1:1/a")
    assert done.returncode == 2 and "secret" not in done.stderr


def test_on_python_3_15_dali_and_ray_are_named_as_missing(clip, monkeypatch):
    monkeypatch.setattr(devices, "versions", lambda *names: {})
    monkeypatch.setattr(devices, "sys", mock.Mock(version_info=(3, 15, 0)))
    _, *lines = islice(doctor.examine(Settings()), 3)
    assert [(line.text.split()[0], line.ok) for line in lines] == [("DALI", True), ("Ray", True)]
    assert all("Python 3.14 has it" in line.text for line in lines)
    with pytest.raises(AvpdnError, match=r"DALI is missing.*3\.14"):
        decoder_choice.choose_decoder(VideoFile(clip), "dali", "cpu")
    monkeypatch.setattr(decoder_choice, "passes_once", mock.Mock())
    source = decoder_choice.choose_decoder(VideoFile(clip), "auto", "cuda:0")
    assert (source.decoder, source.fallbacks) == ("nvdec", [f"dali: {lines[0].text}"])


def test_an_old_report_outlives_a_benchmark_that_fails(tmp_path, monkeypatch):
    def failing(plan, settings):
        yield {"complete": False}
        raise AvpdnError("the card is lost")

    monkeypatch.setattr(measuring, "measure", failing)
    monkeypatch.setattr("signal.signal", mock.Mock())
    (tmp_path / "bench.json").write_text("old")
    done = CliRunner().invoke(bench, ["--out", str(tmp_path), "--overwrite"])
    assert "card is lost" in str(done.exception)
    assert (tmp_path / "bench.json").read_text() == "old"


def test_the_host_script_writes_a_box_for_every_frame_and_disowns_the_gpu():
    from bench import host

    done = CliRunner().invoke(host.main, ["--frames", "803", "--repeats", "1"])
    assert done.exit_code == 0, done.output
    assert "No GPU figure" in done.output and "files: 8" in done.output


def test_the_scripts_import_nothing_from_the_tests():
    scripts = list(ROOT.glob("bench/*.py"))
    assert scripts
    assert not [p for p in scripts if re.search(r"^\s*(from|import) tests\b", p.read_text(), re.M)]


def test_doctor_lists_capture_cards(monkeypatch):
    card = Card(Path("/dev/video0"), "Fake Grabber", [Mode("yuyv422", 1920, 1080, 30)])
    monkeypatch.setattr(doctor, "list_capture_cards", lambda: [card])
    line = next(line for line in doctor.examine(Settings()) if line.topic == "capture")
    assert line.ok and line.text.startswith("/dev/video0: Fake Grabber, 1920x1080")
