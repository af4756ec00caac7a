"""Live feeds from a real server."""

import base64
import os
import signal
import socket
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise
from threading import Event
from urllib.parse import quote
from urllib.request import urlopen

import numpy as np
import pytest

from avpdn_stream import Settings
from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.urls import RtspUrl
from avpdn_stream.stream.stages.freezing import FreezeWatch
from avpdn_stream.video.sources.opening import name_sources
from avpdn_stream.video.sources.rtsp import RtspFeed
from tests.clips import LOW_DELAY, write_clip
from tests.command import avpdn, lines_in, program, records, run_file, started, wait_for
from tests.marker import (
    PERIOD,
    MarkerEngine,
    in_background,
    marker_box,
    marker_pipeline,
    screen,
    wait_for_more,
)
from tests.rtsp_server import PASSWORD, USER, Camera, RtspServer, free_port


def assert_orderly(results):
    assert all(a.frame < b.frame and a.time_s <= b.time_s for a, b in pairwise(results))


def on_path(result):
    path = np.array([marker_box(index) for index in range(PERIOD)])
    return len(result.boxes) == 1 and np.abs(path - result.boxes[0].xyxy).max(1).min() <= 2.5


def test_records_of_a_feed(camera, tmp_path):
    out = tmp_path / "{feed}" / "boxes.jsonl"
    with in_background(f"room1={camera.url}", out=out) as (pipeline, results):
        wait_for_more(results, 15)
        assert lines_in(tmp_path / "room1/boxes.jsonl") >= 15  # while it runs
        assert run_file(tmp_path / "room1/boxes.jsonl")["status"] == "running"
    first, *_, last = records(tmp_path / "room1/boxes.jsonl")
    assert (first["feed"], last["boxes"][0]["confirmed"]) == ("room1", True)
    assert abs((datetime.now(UTC) - datetime.fromisoformat(last["wall_time"])).total_seconds()) < 60
    assert last["time_s"] - first["time_s"] == pytest.approx(
        (last["frame"] - first["frame"]) / 25, abs=0.05
    )
    assert all(map(on_path, results))
    assert pipeline.status == "complete"


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_an_outage_has_no_frames_ends_the_sighting_and_heals(server, camera, outage):
    sightings = []
    with in_background(camera.url, on_sighting=sightings.append) as (pipeline, results):
        wait_for_more(results, 15)
        getattr(server, outage)()
        wait_for(lambda: pipeline.feeds[0].state == "no signal" and sightings)
        before = len(results)
        time.sleep(3 if outage == "freeze" else 0.5)  # past the read timeout
        assert len(results) == before
        server.start() if outage == "kill" else server.thaw()
        wait_for_more(results, 10)
        assert pipeline.feeds[0].state == "live"
    assert_orderly(results)
    last, first = results[before - 1 : before + 1]
    away_s = (first.wall_time - last.wall_time).total_seconds()
    assert first.time_s - last.time_s == pytest.approx(away_s, abs=0.3)
    (feed,) = pipeline.feeds
    assert feed.reconnects >= 1
    assert feed.decoded == feed.processed + feed.dropped


def test_not_found_is_retried_and_the_size_may_change(server, live_clip, tmp_path, caplog):
    larger = write_clip(tmp_path / "larger.mp4", size=(480, 270), options=LOW_DELAY)
    with in_background(f"room1={server.url('room')}") as (_, results):
        wait_for(lambda: "not found" in caplog.text)
        for clip, width in ((live_clip, 320), (larger, 480)):
            with Camera(server, "room", clip):
                wait_for(lambda width=width: results and results[-1].width == width)
    assert "feed room1" in caplog.text
    assert results[-1].roi.x2 > 320
    assert_orderly(results)


def test_dead_and_refused_feeds_hold_up_no_other(server, camera, live_clip):
    with socket.create_server(("127.0.0.1", 0)) as silent, Camera(server, "locked", live_clip):
        sources = (
            f"silent=rtsp://127.0.0.1:{silent.getsockname()[1]}/a",
            f"refused={server.url('locked', f'{USER}:wrong')}",
            f"good={camera.url}",
        )
        with in_background(*sources) as (pipeline, results):
            wait_for(lambda: pipeline.feeds[1].error)
            wait_for_more(results, 20)
            assert [feed.state for feed in pipeline.feeds] == ["no signal", "no signal", "live"]
    assert {result.feed for result in results} == {"good"}
    assert pipeline.status == "complete"


def test_a_slow_detector_drops_frames_and_shares_itself(camera):
    engine = MarkerEngine(batch_size=2, lanes=1, seconds=0.05)
    with in_background(*[camera.url] * 3, engine=engine) as (pipeline, results):
        wait_for(lambda: all(feed.processed for feed in pipeline.feeds))
        start = len(results)
        wait_for_more(results, 45)
        assert all(feed.decoded - feed.processed - feed.dropped <= 6 for feed in pipeline.feeds)
    shares = [sum(result.feed == name for result in results[start:]) for name in "012"]
    assert max(shares) - min(shares) <= 3
    assert 2 in engine.batches
    for feed in pipeline.feeds:
        assert feed.dropped > feed.processed
        assert feed.decoded == feed.processed + feed.dropped
        assert_orderly([result for result in results if result.feed == feed.name])


def test_five_frames_a_second_is_a_signal(server, tmp_path):
    clip = write_clip(tmp_path / "slow.mp4", rate=5, count=4, options=LOW_DELAY)
    with Camera(server, "room", clip) as camera, in_background(camera.url) as (pipeline, results):
        wait_for_more(results, 1)
        states = set()
        wait_for(lambda: states.add(pipeline.feeds[0].state) or len(results) > 12)
    assert states == {"live"}


def test_corrupt_packets_are_counted_and_pass(camera):
    with in_background(camera.url) as (pipeline, results):
        wait_for_more(results, 5)
        camera.spoil = True
        wait_for(lambda: pipeline.feeds[0].decode_errors > 5)
        camera.spoil = False
        wait_for_more(results, 25)
    assert all(map(on_path, results[-5:]))
    assert pipeline.feeds[0].reconnects == 0


def test_a_camera_with_only_udp(tmp_path, live_clip, caplog):
    with RtspServer(tmp_path, "udp") as server, Camera(server, "room", live_clip) as camera:
        with pytest.raises(SourceError, match="--rtsp-transport"), in_background(camera.url):
            wait_for(lambda: "no signal" in caplog.text)
        assert "--rtsp-transport" in caplog.text
        with in_background(camera.url, rtsp_transport="udp") as (_, results):
            wait_for_more(results, 5)


def test_a_repeated_picture_is_frozen_though_its_clock_runs(server, live_clip, tmp_path):
    pictures = [screen(0) for _ in range(20)]
    for index, pixels in enumerate(pictures):
        pixels[150:154, 10 : 12 + 3 * index] = 255
    still = write_clip(tmp_path / "still.mp4", pictures=pictures, options=LOW_DELAY)
    with (
        Camera(server, "still", still) as frozen,
        Camera(server, "moving", live_clip) as moving,
        in_background(frozen.url, moving.url) as (pipeline, results),
    ):
        wait_for(lambda: pipeline.feeds[0].state == "frozen")
        assert max(result.time_s for result in results if result.feed == "0") >= 1.5
        wait_for_more(results, 30)
        assert [feed.state for feed in pipeline.feeds] == ["frozen", "live"]


def test_passwords_work_and_never_show(server, live_clip, tmp_path):
    port, out = free_port(), tmp_path / "out" / "boxes.jsonl"
    sources = (
        "encoded=" + server.url("locked?token=hush", f"{USER}:{quote(PASSWORD, safe='')}"),
        "environment=" + server.url("locked", USER + ":${CAMERA_PASSWORD}"),
        "missing=" + server.url("nothing?password=hush", f"{USER}:hush"),
    )
    flags = ("--out", out, "--metrics-port", port)
    environment = os.environ | {"CAMERA_PASSWORD": PASSWORD}
    with (
        Camera(server, "locked", live_clip),
        started("run", *sources, *flags, env=environment) as run,
    ):
        wait_for(lambda: out.exists() and all(n in out.read_text() for n in ("encoded", "environ")))
        metrics = urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        server.kill()
        time.sleep(1)
        run.send_signal(signal.SIGINT)
        log = run.communicate()[1]
    assert run.returncode == 0
    assert run_file(out)["status"] == "complete"
    shown = log + metrics + "".join(path.read_text() for path in out.parent.iterdir())
    assert f"127.0.0.1:{server.port}/locked" in log
    assert not [secret for secret in ("s3@", "s3%", "w0rd", "hush") if secret in shown]


def test_a_colon_in_a_password_reaches_the_server(monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", "a:b %41")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"rtsp://lab:${{CAMERA_PASSWORD}}@127.0.0.1:{listener.getsockname()[1]}/a"
        failing = pytest.raises(SourceError, match="gave no frame")
        with failing, in_background(url), listener.accept()[0] as connection:
            connection.recv(4096)
            challenge = b'CSeq: 1\r\nWWW-Authenticate: Basic realm="a"\r\n\r\n'
            connection.sendall(b"RTSP/1.0 401 Unauthorized\r\n" + challenge)
            assert base64.b64encode(b"lab:a:b %41") in connection.recv(4096)


def test_a_wrong_password_fails_by_name(server, live_clip, tmp_path):
    with Camera(server, "locked", live_clip):
        done = avpdn("run", server.url("locked", f"{USER}:hush"), "--out", tmp_path / "a.jsonl")
    assert done.returncode == 1
    assert "refused the user name or password" in done.stderr.splitlines()[-1]
    assert "hush" not in done.stderr
    assert run_file(tmp_path / "a.jsonl")["status"] == "failed"


def test_a_feed_that_never_gave_a_frame_has_failed_and_ctrl_c_ends_it(server, tmp_path):
    server.freeze()
    with started("run", server.url("room"), "--out", tmp_path / "a.jsonl") as run:
        wait_for((tmp_path / "a.jsonl").exists)
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 1
        assert "gave no frame: no answer" in run.stderr.read()
    about = run_file(tmp_path / "a.jsonl")
    assert (about["status"], "no answer" in about["error"]) == ("failed", True)


def test_a_dead_camera_a_wrong_path_and_a_refused_password_are_told_apart(server, camera):
    sources = (f"rtsp://127.0.0.1:{free_port()}/a", server.url("a"), server.url("locked", "a:b"))
    with in_background(*sources, camera.url) as (pipeline, results):
        wait_for(lambda: results and all(feed.trouble for feed in pipeline.feeds[:3]))
        troubles = [feed.trouble for feed in pipeline.feeds]
    for words, trouble in zip(("listening", "path", "password"), troubles, strict=False):
        assert words in trouble
    assert [feed.status for feed in pipeline.feeds] == ["failed"] * 3 + ["complete"]


def test_a_self_signed_camera_needs_its_certificate(tmp_path, live_clip):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "camera.pem", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=encoder"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = {"rtspServerKey": str(key), "rtspServerCert": str(certificate)}
    tls |= {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}"}
    with RtspServer(tmp_path, **tls) as server, Camera(server, "room", live_clip):
        with pytest.raises(SourceError, match="certificate is not trusted; give it with --ca-file"):
            marker_pipeline(f"rtsps://127.0.0.1:{port}/room").run()
        with pytest.raises(UsageError, match="not a certificate"):
            marker_pipeline(f"rtsps://127.0.0.1:{port}/room", ca_file=live_clip)
        with in_background(f"rtsps://127.0.0.1:{port}/room", ca_file=certificate) as (_, results):
            wait_for_more(results, 5)


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://lab:hush@127.0.0.1/a",
        "rtsp://lab:hu@sh@127.0.0.1/a",
        "rtsp://lab:hush#1@127.0.0.1/a",
        "rtsp://lab:hush/1@127.0.0.1/a",
        "rtsp://lab:12?hush@127.0.0.1/a",
        "rtsp://127.0.0.1/a?pw=hush",
        "rtsp://127.0.0.1/user=lab&password=hush&channel=1",
        "rtsp://lab:12/hush?1@127.0.0.1/a",
        "lab:hush@127.0.0.1/a",
        "rtsp//lab:hush@127.0.0.1/a",
        "http://lab:hush@127.0.0.1/a",
    ],
)
def test_no_form_of_url_shows_its_secret(url):
    try:
        shown = repr(name_sources([url]))
    except UsageError as error:
        shown = str(error)
    assert "hu" not in shown


@pytest.mark.parametrize(
    ("text", "value", "url"),
    [
        ("${A}", "rtsp://lab:pw@127.0.0.1/a", "rtsp://lab:pw@127.0.0.1/a"),
        ("rtsp://${A}/a", "127.0.0.1:8554", "rtsp://127.0.0.1:8554/a"),
        ("rtsp://127.0.0.1/${A}", "cam/live?channel=1", "rtsp://127.0.0.1/cam/live?channel=1"),
        ("rtsp://${A}@127.0.0.1/a", "lab:p@w", "rtsp://lab:p%40w@127.0.0.1/a"),
        ("rtsp://127.0.0.1/a?key=${A}", "a&b", "rtsp://127.0.0.1/a?key=a%26b"),
    ],
)
def test_variables_in_each_part_of_a_url(monkeypatch, text, value, url):
    monkeypatch.setenv("A", value)
    assert RtspUrl.parse(text).secret == url


def test_a_starved_encoder_does_not_hide_a_freeze(tmp_path):
    grain = np.random.default_rng(0).normal(0, 4, (720, 1280, 1))
    picture = (screen(0, 1280, 720) + grain).clip(0, 255).astype(np.uint8)
    starved = LOW_DELAY | {"maxrate": "1M", "bufsize": "1M", "g": "25"}
    path = write_clip(tmp_path / "a.mp4", pictures=[picture] * 160, options=starved)
    watch, states = FreezeWatch(), []
    for result in marker_pipeline(path, pixels=True):
        result.arrived = result.time_s
        states.append(watch(result).frozen)
    assert not any(states[:50])
    assert all(states[100:])  # the encoder takes a second or two to reach its quality


def test_a_hiccup_does_not_cost_the_wait_for_a_keyframe(server, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", count=250, options=LOW_DELAY | {"g": "250"})
    source = RtspFeed(RtspUrl.parse(server.url("room")), "a", Settings())
    with Camera(server, "room", clip, from_frame=220), closing(source.frames(Event())) as frames:
        first = next(frames)
        time.sleep(0.7)
        assert next(frames).frame == first.frame + 1


def test_a_jump_of_the_cameras_clock_is_not_believed(camera):
    with in_background(camera.url) as (_, results):
        wait_for_more(results, 5)
        camera.clock_offset = 25 * 3600
        wait_for_more(results, 10)
    assert results[-1].time_s < 600


def test_an_area_that_misses_one_feed_stops_no_other(server, camera, tmp_path, caplog):
    larger = write_clip(tmp_path / "a.mp4", size=(640, 360), options=LOW_DELAY)
    with (
        Camera(server, "wide", larger) as wide,
        in_background(camera.url, wide.url, roi="330,0,630,360") as (pipeline, results),
    ):
        wait_for(lambda: "lies outside" in caplog.text)
        wait_for_more(results, 5)
        assert [feed.state for feed in pipeline.feeds] == ["no signal", "live"]


def test_publishing_the_annotated_feed(server, camera, tmp_path, caplog):
    with RtspServer(tmp_path) as second:
        annotate = second.url("{feed}-boxes")
        with (
            in_background(f"a={camera.url}", annotate=annotate) as (_, results),
            in_background(second.url("a-boxes")) as (_, watched),
        ):
            wait_for_more(watched, 15)
            red, green, _ = np.moveaxis(watched[-1].pixels().astype(int), 2, 0)
            assert (green - red > 100).sum() > 100
            second.freeze()
            wait_for_more(results, 30)
            second.kill()
            wait_for(lambda: "cannot publish" in caplog.text)
            second.start()
            wait_for_more(watched, 15)
