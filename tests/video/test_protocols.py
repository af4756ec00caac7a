"""SRT, UDP, RTMP and HTTP feeds, from real senders on loopback."""

import ctypes.util
import os
import re
import socket
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.urls import StreamUrl
from bench.sources import repeat
from tests.clips import remux, write_clip
from tests.command import wait_for
from tests.marker import PERIOD, in_background, marker_pipeline, wait_for_more
from tests.rtsp_server import Camera, RtspServer, free_port

PASSPHRASE = "hush-hush-hush"


@pytest.fixture(scope="module")
def boxes_of_the_file(live_clip):
    return [result.boxes[0].xyxy for result in marker_pipeline(live_clip, roi="full")]


@pytest.fixture
def libsrt():
    if not any(map(ctypes.util.find_library, ("srt", "srt-gnutls"))):
        (pytest.fail if os.environ.get("AVPDN_REQUIRE_PROGRAMS") else pytest.skip)("needs libsrt")


def relay(folder, protocol, **path_settings):
    """A server that offers the path `room` over that protocol too, and the URL to read it at."""
    port = free_port(socket.SOCK_DGRAM if protocol in ("srt", "udp") else socket.SOCK_STREAM)
    more = {protocol: True, f"{protocol}Address": f"127.0.0.1:{port}"} if protocol != "udp" else {}
    if protocol == "hls":
        more |= {"hlsVariant": "mpegts", "hlsSegmentDuration": "400ms"}
    url = {
        "srt": f"srt://127.0.0.1:{port}?streamid=read:room",
        "rtmp": f"rtmp://127.0.0.1:{port}/room",
        "hls": f"http://127.0.0.1:{port}/room/index.m3u8",
        "udp": f"udp://127.0.0.1:{port}",
    }[protocol]
    return RtspServer(folder, paths={"room": path_settings}, **more), url


@contextmanager
def sending(clip, url, kind):
    """FFmpeg sends the clip round and round, at about its own rate."""
    done = Event()
    arguments = clip, url, 1000, kind, {"flush_packets": "1"}, lambda number: done.wait(0.04)
    (sender := Thread(target=repeat, args=arguments)).start()
    try:
        yield
    finally:
        done.set()
        sender.join()


def error_of(url):
    """Of a feed that must give no frame."""
    with pytest.raises(SourceError) as raised, in_background(url) as (pipeline, results):
        wait_for(lambda: pipeline.feeds[0].trouble or results)
    assert results == []
    return str(raised.value)


@contextmanager
def web_server(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("protocol", ["srt", "rtmp", "hls", "udp"])
def test_the_boxes_of_the_file_before_and_after_an_outage(
    tmp_path, live_clip, boxes_of_the_file, protocol, request
):
    if protocol == "srt":
        request.getfixturevalue("libsrt")
    server, url = relay(tmp_path, protocol)
    camera = partial(Camera, server, "room", live_clip)
    if protocol == "udp":
        camera = partial(sending, live_clip, f"{url}?pkt_size=1316&localaddr=127.0.0.1", "mpegts")
    with server, in_background(url, roi="full") as (pipeline, results):
        for _ in range(2):
            with camera():
                wait_for_more(results, 12)
            if not pipeline.feeds[0].reconnects:
                wait_for(lambda: pipeline.feeds[0].trouble and pipeline.feeds[0].state != "live")
    assert (pipeline.status, pipeline.feeds[0].reconnects >= 1) == ("complete", True)
    assert all(result.boxes[0].xyxy in boxes_of_the_file for result in results)
    assert [result.time_s for result in results] == sorted(result.time_s for result in results)


def test_an_srt_passphrase(tmp_path, live_clip, libsrt, caplog):
    server, url = relay(tmp_path, "srt", srtReadPassphrase=PASSPHRASE)
    with server, Camera(server, "room", live_clip):
        error = error_of(f"{url}&passphrase=hush-but-wrong")
        with in_background(f"{url}&passphrase={PASSPHRASE}") as (pipeline, results):
            wait_for_more(results, 3)
    assert "passphrase" in error
    assert "hush" not in f"{error} {caplog.text} {pipeline.feeds}"


def test_listening_for_an_srt_sender(tmp_path, live_clip, libsrt):
    """mediamtx can only call to read, so libsrt itself is the sender here."""
    library = ctypes.CDLL(ctypes.util.find_library("srt") or ctypes.util.find_library("srt-gnutls"))
    data = remux(live_clip, tmp_path / "a.ts", lambda _, packet: packet).read_bytes()
    port = free_port(socket.SOCK_DGRAM)
    address = (
        bytes(ctypes.c_ushort(socket.AF_INET)) + port.to_bytes(2) + bytes([127, 0, 0, 1] + [0] * 8)
    )
    with in_background(f"srt://127.0.0.1:{port}?mode=listener") as (_, results):
        sender = library.srt_create_socket()
        assert library.srt_connect(sender, address, 16) >= 0
        for start in range(0, len(data), 1316):
            library.srt_sendmsg2(
                sender, data[start : start + 1316], len(data[start : start + 1316]), None
            )
        wait_for(lambda: results)
        library.srt_close(sender)


def test_a_file_on_a_web_server_is_played_once(tmp_path, live_clip, boxes_of_the_file):
    remux(live_clip, tmp_path / "a.mkv", lambda _, packet: packet)
    with web_server(tmp_path) as url:
        pipeline = marker_pipeline(f"{url}/a.mkv", roi="full")
        results = list(pipeline)
    assert (pipeline.status, pipeline.feeds[0].decoded) == ("complete", PERIOD)
    assert all(result.boxes[0].xyxy == boxes_of_the_file[result.frame] for result in results)
    assert (results[-1].wall_time - results[0].wall_time).total_seconds() > 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile:{}\n#EXT-X-ENDLIST\n"),
        (
            "a.m3u8",
            "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\ncrypto+file:{}\n#EXT-X-ENDLIST\n",
        ),
        ("a.mp4", "ffconcat version 1.0\nfile file:{}\n"),
    ],
)
def test_a_server_cannot_make_it_read_a_local_file(tmp_path, name, text):
    (served := tmp_path / "served").mkdir()
    (served / name).write_text(text.format(write_clip(tmp_path / "private.ts")))
    with web_server(served) as url:
        assert re.search("refers to a local file|no video", error_of(f"{url}/{name}"))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtmp://127.0.0.1/live/hush", "rtmp://127.0.0.1/live/..."),
        ("https://lab:hush@127.0.0.1/a?token=hush", "https://127.0.0.1/a"),
        ("srt://127.0.0.1:1?streamid=#!::u=hush&passphrase=hush", "srt://127.0.0.1:1"),
        ("udp://@:5000", "udp://:5000"),
    ],
)
def test_how_urls_are_shown(url, shown):
    assert (StreamUrl.parse(url).shown, StreamUrl.parse(url).secret) == (shown, url)


@pytest.mark.parametrize("url", ["file:///a.mp4", "ftp://127.0.0.1/a", "srt://127.0.0.1:1?hush=1"])
def test_other_urls_are_refused(url):
    with pytest.raises(UsageError, match="URL"):
        marker_pipeline(url)
