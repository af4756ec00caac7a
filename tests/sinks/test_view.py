"""The live page and the annotated file, in headless Chromium."""

import base64
import io
import json
import signal
import time
from contextlib import contextmanager
from threading import Event
from unittest import mock
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from PIL import Image
from playwright.sync_api import expect
from starlette.responses import HTMLResponse
from starlette.routing import Route

from avpdn_stream import Box
from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.records import Result
from avpdn_stream.sinks import view, view_room
from avpdn_stream.sinks.web import serving
from avpdn_stream.video.pictures.still import Still
from tests.clips import LOW_DELAY, write_clip
from tests.command import started, wait_for
from tests.marker import MarkerEngine, in_background, marker_pipeline, screen, wait_for_more
from tests.rtsp_server import Camera, free_port
from tests.sinks.rooms import WATCH, Room, pictured, seen

DESKTOP, TABLET, UPRIGHT = (
    {"width": width, "height": height} for width, height in ((1920, 1080), (1180, 820), (820, 1180))
)
GREEN_PIXELS = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height)
    .data.filter((level, i, all) => i % 4 == 1 && level - all[i - 1] > 100).length"""


def news(url, query=""):
    with urlopen(f"{url}/feeds?{query}") as reply:
        return json.load(reply)["feeds"]


@contextmanager
def named_rooms(rooms, **options):
    """Runs on these sources under these names, and yields the address of the view."""
    with (
        mock.patch("avpdn_stream.video.sources.opening.name_sources", return_value=rooms),
        in_background(*rooms.values(), **options) as (pipeline, results),
    ):
        yield wait_for(lambda: pipeline.urls.get("view"))
        wait_for(lambda: results)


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


@pytest.mark.parametrize("size", [DESKTOP, UPRIGHT], ids=["desktop", "tablet"])
def test_no_picture_outlives_its_signal_or_has_another_state(page, monkeypatch, size):
    def slowly(*arguments):
        time.sleep(view.DRAWING_S)  # So the rooms take turns, as on a busy machine.
        draw_boxes(*arguments)

    draw_boxes, port, states = view_room.draw_boxes, free_port(), page.locator(".state")
    monkeypatch.setattr(view_room, "draw_boxes", slowly)
    page.set_viewport_size(size)
    page.add_init_script(WATCH)
    rooms = [Room(1, polyp=True) for _ in range(4)]
    with in_background(*rooms, view=port, confirm_s=0) as (pipeline, _):
        page.goto(wait_for(lambda: pipeline.urls.get("view")))
        expect(states).to_have_text(["POLYP"] * 4)
        rooms[2].patient = rooms[3].patient = None
        expect(states).to_have_text(["POLYP", "POLYP", "NO SIGNAL", "NO SIGNAL"])
        assert pictured(seen(page)["3"]) == {("POLYP", 1)}
        for room in rooms[2:]:
            room.polyp, room.patient = False, 2
        expect(states).to_have_text(["POLYP", "POLYP", "LIVE", "LIVE"])
        logs = seen(page)
        assert pictured(logs["2"]) == pictured(logs["3"]) == {("LIVE", 2)}
    expect(states).to_have_text(["STOPPED"] * 4)
    seen(page)
    with in_background(*[Room(3) for _ in range(4)], view=port):
        expect(states).to_have_text(["LIVE"] * 4)
        for log in seen(page).values():
            assert pictured(log) == {("LIVE", 3)}


# For each room: the picture's share of the screen, and its state's size and place.
MEASURE = """sections => sections.map((section) => {
    const [canvas, state] = ["canvas", ".state"].map((name) => section.querySelector(name));
    const scale = Math.min(canvas.clientWidth / canvas.width, canvas.clientHeight / canvas.height);
    const inside = [state, section.querySelector(".frozen:not(:empty)") ?? state].every((word) => {
        const range = new Range();
        range.selectNodeContents(word);
        const [text, header] = [range, word.parentNode].map((it) => it.getBoundingClientRect());
        return text.left >= header.left && text.right <= header.right;
    });
    return {
        share: scale ** 2 * canvas.width * canvas.height / (innerWidth * innerHeight) || 0,
        font: parseFloat(getComputedStyle(state).fontSize),
        colour: getComputedStyle(section.firstElementChild).backgroundColor,
        inside,
    };
})"""


def test_four_rooms_can_be_read_at_every_size_and_each_has_its_own_address(page, tmp_path):
    def with_scene(result):
        result.scene = "outside" if result.feed == "out" else "inside"
        return result

    long_name = "endoscopy-suite-on-the-second-floor-of-the-east-wing-" * 2
    rooms = {long_name: Room(1, polyp=True, frozen=True), "two": Room(2), "out": Room(3)}
    rooms["off"] = Room(trouble="the server refused the user name or password")
    states, sections = page.locator(".state"), page.locator("section")
    with named_rooms(rooms, view=0, stages=[with_scene]) as url:
        page.goto(url)
        expect(page.locator(".frozen").first).to_have_text("FROZEN")
        for size, font in ((DESKTOP, 44), (TABLET, 36), (UPRIGHT, 36)):
            page.set_viewport_size(size)
            page.screenshot(path=tmp_path / f"{size['width']}.png")
            expect(states).to_have_text(["POLYP", "LIVE", "OUTSIDE BODY", "NO SIGNAL"])
            found = sections.evaluate_all(MEASURE)
            assert all(room["inside"] and room["font"] >= font for room in found), found
            assert len({room["colour"] for room in found}) == 4
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        expect(page.locator(".why").last).to_contain_text("refused the user name or password")

        page.goto(f"{url}/?room=two&room=out")
        wait_for(lambda: sum(room["share"] for room in sections.evaluate_all(MEASURE)) > 0.55)
        page.set_viewport_size(DESKTOP)
        sections.first.click()
        expect(page).to_have_url(f"{url}/?room=two")
        expect(page.locator("h2")).to_have_text(["two"])
        wait_for(lambda: sections.evaluate_all(MEASURE)[0]["share"] > 0.6)
        assert [feed["name"] for feed in news(url, "room=two")] == ["two"]
        page.goto(f"{url}/?room=<b>nowhere")
        expect(states).to_have_text(["NO SUCH ROOM"])
        expect(page.locator("h2")).to_have_text("<b>nowhere")
        page.set_viewport_size(UPRIGHT)
        page.goto(url)
        expect(states).to_have_count(4)
    expect(states).to_have_text(["STOPPED"] * 4)
    assert all(room["inside"] for room in sections.evaluate_all(MEASURE))


def test_it_shows_the_picture_area_unless_asked_for_the_whole_frame():
    def size(query):
        jpeg = wait_for(lambda: news(url, query)[0].get("jpeg"))
        return Image.open(io.BytesIO(base64.b64decode(jpeg))).size

    with named_rooms({"a": Room(1)}, view=0, roi="100,0,300,180") as url:
        assert (size(""), size("whole")) == ((200, 180), (320, 180))


def test_the_chime_is_kept_and_silence_is_shown(page):
    silence = page.locator("#silence")
    with named_rooms({"a": Room(1)}, view=0) as url:
        page.goto(url)
        expect(silence).to_have_text("NO SOUND")
        page.check("#chime")
        expect(silence).to_be_empty()
        page.reload()
        expect(page.locator("#chime")).to_be_checked()
        page.evaluate("audio.suspend()")  # A browser does this until the page is tapped.
        expect(silence).to_have_text("NO SOUND: TAP HERE")
        silence.click()
        expect(silence).to_be_empty()


def test_each_cause_of_no_signal_is_named(server):
    sources = {
        "dead": f"rtsp://127.0.0.1:{free_port()}/a",
        "path": server.url("absent"),
        "password": server.url("locked", "lab:not-the-secret"),
    }

    def causes():
        found = [feed["why"] for feed in news(url)]
        return all(why.startswith("Camera") for why in found) and found

    with (
        pytest.raises(SourceError),
        in_background(*map("=".join, sources.items()), view=0) as (pipeline, _),
    ):
        url = wait_for(lambda: pipeline.urls.get("view"))
        dead, path, password = wait_for(causes)
    assert len({dead, path, password}) == 3 and "404" in path and "password" in password
    assert "secret" not in password


def test_a_model_that_hangs_is_not_blamed_on_the_camera():
    class Hanging(MarkerEngine):
        def __call__(self, pictures):
            working.wait()
            return super().__call__(pictures)

    working = Event()
    with named_rooms({"a": Room(1)}, view=0, engine=Hanging()) as url:
        try:
            wait_for(lambda: news(url)[0]["state"] == "stopped")
        finally:
            working.set()
        wait_for(lambda: news(url)[0]["state"] == "live")


@pytest.mark.parametrize(
    ("frames", "states"),
    [
        ("", ""),
        ("..P.P...P....P...........", "..PPPPPPPPPPPPPPPPPPPPP.."),
        ("..o.o.oooo.o....", ".......oooooo..."),
        ("P.oo..", "PPPoo."),
        ("ooP", "ooP"),
        ("P.......FFFFFFFFFFFF.", "P" * 21),
        ("P..........FFF", "PPPPPPPPPP...."),
    ],
)
def test_the_state_is_steady(frames, states):
    """There are four frames a second: P has a confirmed box, o is outside and F is frozen."""
    steady, found = view_room.SteadyState(), ""
    for number, kind in enumerate(frames):
        result = Result.of(Still(screen(0)), number, number / 4)
        result.boxes = [Box((1, 1, 9, 9), 0.9, "polyp", 1, True)] * (kind == "P")
        result.scene, result.frozen = "outside" if kind == "o" else "inside", kind == "F"
        found += {"polyp": "P", "live": ".", "outside": "o"}[steady(result)]
    assert found == states


def test_a_recording_waits_for_its_viewer_plays_and_finishes(page, clip, monkeypatch):
    monkeypatch.setattr(view, "FAREWELL_S", 60)  # The test stops it, however slow the machine is.
    page.add_init_script(WATCH)
    with in_background(clip, view=0, confirm_s=0) as (pipeline, results):
        wait_for(lambda: results)
        time.sleep(0.5)
        assert len(results) < 37
        page.goto(pipeline.urls["view"])
        expect(page.locator(".state")).to_have_text("FINISHED")
    assert (pipeline.status, len(results)) == ("complete", 37)
    with page.expect_event("requestfailed"):
        pass
    expect(page.locator(".why")).to_have_text("37 frames, 1 sighting.")
    expect(page.locator("canvas")).to_be_hidden()
    assert "POLYP" in dict(seen(page)["0"])


def test_a_new_viewer_gets_no_picture_from_before_an_outage():
    def feed():
        return news(pipeline.urls["view"])[0]

    with in_background(room := Room(1), view=0) as (pipeline, results):
        wait_for(lambda: results and "jpeg" in feed())
        room.patient = None
        wait_for(lambda: pipeline.feeds[0].quiet_s > 1.3)
        assert feed()["state"] == "no signal" and "jpeg" not in feed()


def test_a_process_that_hangs_shows_as_stopped(page, camera):
    port = free_port()
    with started("run", camera.url, "--view", port) as run:
        next(line for line in run.stderr if "live view at" in line)
        page.goto(f"http://127.0.0.1:{port}")
        for change, state in (
            (signal.SIGCONT, "live"),
            (signal.SIGSTOP, "stopped"),
            (signal.SIGCONT, "live"),
        ):
            run.send_signal(change)
            expect(page.locator("canvas")).to_be_visible(visible=state == "live")
            if state == "stopped":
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
