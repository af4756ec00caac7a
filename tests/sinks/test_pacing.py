"""A recording that is watched plays no faster than it was recorded, and loses no frame."""

import time
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

from avpdn_stream.render.encoder import Encoder
from avpdn_stream.sinks import pacing, view, view_room
from tests.clips import write_clip
from tests.command import wait_for
from tests.marker import MarkerEngine, in_background, marker_pipeline
from tests.rtsp_server import free_port
from tests.sinks.rooms import Room


@pytest.fixture
def shown(monkeypatch):
    """The feed, frame and moment of each result that reaches the view."""
    log, show = [], view_room.Room.show

    def noting(room, result):
        log.append((result.feed, result.frame, time.monotonic()))
        show(room, result)

    monkeypatch.setattr(view_room.Room, "show", noting)
    return log


def test_recordings_play_in_their_own_time_even_if_no_viewer_comes(clip, shown, monkeypatch):
    monkeypatch.setattr(view, "FIRST_VIEWER_S", 0.3)
    pipeline = marker_pipeline(clip, clip, view=0, engine=MarkerEngine(batch_size=16))
    began = time.monotonic()
    assert pipeline.run() == "complete"
    for name in "01":
        frames, moments = zip(*(entry[1:] for entry in shown if entry[0] == name), strict=True)
        assert frames == tuple(range(37))
        assert all(moment >= began + 0.3 + n / 25 for n, moment in enumerate(moments))


def test_a_stop_ends_the_wait_for_a_viewer(clip, shown, monkeypatch):
    monkeypatch.setattr(view, "FIRST_VIEWER_S", 3600)
    with in_background(clip, view=0) as (pipeline, results):
        wait_for(lambda: len(results) > pacing.AHEAD)
    assert (pipeline.status, shown) == ("interrupted", [])


def test_a_live_feed_does_not_wait_for_a_recording(clip, shown, monkeypatch):
    monkeypatch.setattr(view, "FIRST_VIEWER_S", 3600)
    with in_background(clip, Room(1), view=0):
        wait_for(lambda: {("0", 36), ("1", 3)} <= {entry[:2] for entry in shown})


def test_a_published_recording_is_paced_and_whole(server, tmp_path, monkeypatch):
    def receive():
        with av.open(server.url("out"), options={"rtsp_transport": "tcp"}, timeout=30) as stream:
            return [packet.size for packet in stream.demux(video=0) if packet.size]

    def noting(encoder, packet):
        sent.append(time.monotonic())
        mux(encoder, packet)

    sent, mux = [], Encoder._mux
    monkeypatch.setattr(Encoder, "_mux", noting)
    clip, engine = write_clip(tmp_path / "a.mp4", count=60), MarkerEngine(batch_size=16)
    pipeline = marker_pipeline(clip, annotate=server.url("out"), engine=engine)
    with ThreadPoolExecutor(1) as pool:
        began, running = time.monotonic(), pool.submit(pipeline.run)
        wait_for(lambda: len(sent) > 2)
        assert receive() and running.result() == "complete"
    assert len(sent) == 60
    assert all(moment >= began + number / 25 for number, moment in enumerate(sent))


def test_a_recording_does_not_wait_for_a_server_that_is_gone(clip, caplog):
    assert marker_pipeline(clip, annotate=f"rtsp://127.0.0.1:{free_port()}/a").run() == "complete"
    assert "cannot publish" in caplog.text
