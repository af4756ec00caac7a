"""The live page and the annotated file, in headless Chromium."""

import json
import signal
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse
from starlette.routing import Route

from avpdn_stream.sinks import view
from avpdn_stream.sinks.web import serving
from tests.clips import LOW_DELAY, write_clip
from tests.command import started, wait_for
from tests.marker import in_background, marker_pipeline, screen, wait_for_more
from tests.rtsp_server import Camera, free_port
from tests.sinks.rooms import WATCH, Room, seen

GREEN_PIXELS = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height)
    .data.filter((level, i, all) => i % 4 == 1 && level - all[i - 1] > 100).length"""


def test_states_picture_and_chime(page, server, camera, tmp_path):
    still = write_clip(
        tmp_path / "a.mp4", pictures=[screen(0, marked=False)] * 5, options=LOW_DELAY
    )
    sources = f"room1={camera.url}", f"room2={server.url('still')}", f"room3={server.url('off')}"
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.add_init_script(
        "rings = 0; OscillatorNode.prototype.start = () => rings++;"
        "OscillatorNode.prototype.stop = () => {}"
    )
    with Camera(server, "still", still), in_background(*sources, view=0) as (pipeline, _):
        page.goto(wait_for(lambda: pipeline.urls.get("view")))
        expect(page.locator(".state")).to_have_text(["POLYP", "FROZEN", "NO SIGNAL"])
        first = page.locator("section").first
        expect(first.locator(".rate")).to_contain_text("frames/s")
        expect(first.locator(".delay")).to_contain_text("ms")
        assert first.locator("canvas").evaluate(GREEN_PIXELS) > 100
        page.screenshot(path=tmp_path / "view.png")
        page.check("#chime")
        server.kill()
        expect(page.locator(".state")).to_have_text(["NO SIGNAL"] * 3)
        expect(first.locator("canvas")).to_be_hidden()
        rings = page.evaluate("rings")
        server.start()
        wait_for(lambda: page.evaluate("rings") == rings + 1)
    assert pipeline.urls.get("view").startswith("http://127.0.0.1:")
    assert all(url.startswith((pipeline.urls.get("view"), "data:")) for url in requests)


def test_no_picture_outlives_its_signal_or_has_another_state(page, monkeypatch):
    def slowly(*arguments):
        time.sleep(view.DRAWING_S)  # So the rooms take turns, as on a busy machine.
        draw_boxes(*arguments)

    draw_boxes, port, states = view.draw_boxes, free_port(), page.locator(".state")
    monkeypatch.setattr(view, "draw_boxes", slowly)
    page.add_init_script(WATCH)
    rooms = [Room(1, polyp=True) for _ in range(4)]
    with in_background(*rooms, view=port, confirm_s=0) as (pipeline, _):
        page.goto(wait_for(lambda: pipeline.urls.get("view")))
        expect(states).to_have_text(["POLYP"] * 4)
        rooms[2].patient = rooms[3].patient = None
        expect(states).to_have_text(["POLYP", "POLYP", "NO SIGNAL", "NO SIGNAL"])
        assert set(seen(page)["3"]) == {("POLYP", 1), ("NO SIGNAL", None)}
        for room in rooms[2:]:
            room.polyp, room.patient = False, 2
        expect(states).to_have_text(["POLYP", "POLYP", "LIVE", "LIVE"])
        logs = seen(page)
        assert {*logs["2"], *logs["3"]} <= {("LIVE", 2), ("NO SIGNAL", None)}
    expect(states).to_have_text(["NO SIGNAL"] * 4)
    seen(page)
    with in_background(*[Room(3) for _ in range(4)], view=port):
        expect(states).to_have_text(["LIVE"] * 4)
        for log in seen(page).values():
            assert set(log) - {("NO SIGNAL", None)} == {("LIVE", 3)}


def test_a_new_viewer_gets_no_picture_from_before_an_outage():
    def feed():
        with urlopen(f"{pipeline.urls['view']}/feeds") as reply:
            return json.load(reply)["feeds"][0]

    with in_background(room := Room(1), view=0) as (pipeline, results):
        wait_for(lambda: results and "jpeg" in feed())
        room.patient = None
        wait_for(lambda: pipeline.feeds[0].quiet_s > 1.3)
        assert feed()["state"] == "no signal" and "jpeg" not in feed()


def test_a_process_that_hangs_shows_no_signal(page, camera):
    port = free_port()
    with started("run", camera.url, "--view", port) as run:
        next(line for line in run.stderr if "live view at" in line)
        page.goto(f"http://127.0.0.1:{port}")
        for change, state in (
            (signal.SIGCONT, "live"),
            (signal.SIGSTOP, "no signal"),
            (signal.SIGCONT, "live"),
        ):
            run.send_signal(change)
            expect(page.locator("section")).to_have_attribute("data-state", state)


def test_other_sites_cannot_read_it(page, camera):
    other_site = [Route("/", lambda _: HTMLResponse("<p>elsewhere"))]
    with (
        in_background(camera.url, view=0) as (pipeline, results),
        serving("127.0.0.1:0", other_site) as elsewhere,
        page.context.browser.new_context(bypass_csp=True) as context,
    ):
        wait_for_more(results, 1)
        feeds, other = f"{pipeline.urls.get('view')}/feeds", context.new_page()
        read = "url => fetch(url).then(reply => reply.text(), () => 'blocked')"
        other.goto(pipeline.urls.get("view"))
        assert "jpeg" in other.evaluate(read, feeds)
        other.goto(elsewhere)
        assert other.evaluate(read, feeds) == "blocked"
        with pytest.raises(HTTPError, match="403"):  # a site's own name, pointed at this machine
            urlopen(Request(feeds, headers={"Host": "rebound.example"}))


def test_the_annotated_file_plays(page, clip, tmp_path):
    marker_pipeline(clip, annotate=tmp_path / "out.mp4").run()
    (tmp_path / "index.html").write_text("<video src=out.mp4 muted autoplay></video>")
    page.goto((tmp_path / "index.html").as_uri())
    video = page.locator("video")
    expect(video).to_have_js_property("ended", True)
    assert video.evaluate("v => [v.videoWidth, v.duration]") == [320, pytest.approx(37 / 25)]
