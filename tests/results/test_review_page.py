"""The review page, used by keyboard and by touch in headless Chromium."""

import json
import re
import signal
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom import uid
from starlette.responses import HTMLResponse
from starlette.routing import Route

from avpdn_stream.results.review.server import reviewing
from avpdn_stream.results.verdicts import verdicts_file_of
from avpdn_stream.sinks.web import serving
from tests.clips import write_clip
from tests.command import avpdn, started
from tests.dicom_files import video_dicom
from tests.marker import WIDTH, marker_pipeline, screen
from tests.results.test_verdicts import (
    ACCEPTED,
    LEFT,
    MERGED,
    REJECTED,
    RIGHT,
    SECOND,
    THREE,
    UNJUDGED,
    act,
    read,
    run_with_tracks,
)

# Gives the edges of all that is drawn in the colour of an unjudged box, in pixels of the frame.
DRAWN_BOX = """(canvas, [frameWidth, frameHeight]) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const scale = Math.min(width / frameWidth, height / frameHeight), columns = [], rows = [];
    for (let i = 0; i < data.length; i += 4) {
        if (data[i] > 240 && Math.abs(data[i + 1] - 216) < 12 && Math.abs(data[i + 2] - 77) < 12) {
            columns.push((i / 4 % width - width / 2) / scale + frameWidth / 2);
            rows.push((i / 4 / width - height / 2) / scale + frameHeight / 2);
        }
    }
    return [Math.min(...columns), Math.max(...columns), Math.max(...rows)];
}"""  # noqa: E501


@pytest.fixture
def results(clip, tmp_path):
    return run_with_tracks(clip, tmp_path / "boxes.jsonl", THREE)


@pytest.fixture
def tablet(browser):
    size = {"width": 768, "height": 1024}
    with browser.new_context(viewport=size, has_touch=True, is_mobile=True) as context:
        yield context.new_page()


@pytest.fixture(autouse=True)
def _no_script_errors(request):
    errors = []
    for name in {"page", "tablet"} & set(request.fixturenames):
        request.getfixturevalue(name).on("pageerror", lambda error: errors.append(error))
    yield
    assert not errors


def ready(page):
    expect(page.locator("[data-do=accept]:visible")).to_be_enabled()


def press(page, key, *states):
    ready(page)
    page.keyboard.press(key)
    expect(page.locator("#items b")).to_have_text(list(states))


def on_frame(page, frame):
    expect(page.locator("#stage")).to_have_attribute("data-frame", str(frame))


def seek(page, frame):
    page.keyboard.press("End")
    on_frame(page, 36)
    for _ in range(36 - frame):
        page.keyboard.press("ArrowLeft")
    on_frame(page, frame)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_by_keyboard(page, results):
    before, requests = files_in(results.parent), []
    page.on("request", lambda request: requests.append(request.url))
    with reviewing(results) as url:
        page.goto(url)
        press(page, "a", "To judge", "To judge", "To judge")
        page.keyboard.type("Dr Test\n")  # No verdict is saved without a name.
        expect(page.locator("#items b").first).to_have_text("Polyp 1")
        press(page, "a", "Polyp 1", "Polyp 2", "To judge")
        press(page, "m", "Polyp 1", "Polyp 2", "Same as polyp 2")
        press(page, "1", "Polyp 1", "Polyp 2", "Same as polyp 1")
        press(page, "u", "Polyp 1", "Polyp 2", "Same as polyp 2")
        press(page, "u", "Polyp 1", "Polyp 2", "To judge")
        press(page, "u", "Polyp 1", "To judge", "To judge")
        press(page, "r", "Polyp 1", "Rejected", "To judge")
        press(page, "m", "Polyp 1", "Rejected", "Same as polyp 1")
        page.keyboard.press("ArrowUp")
        ready(page)
        page.keyboard.type("n<b>a fold</b>\n")
        expect(page.locator("#items small")).to_have_text("<b>a fold</b>")
        seek(page, 12)
        page.keyboard.press("c")
        expect(page.locator("#withdrawal")).to_contain_text("withdrawal 0:01")
        for key in ("x", "Shift+ArrowRight", "+", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#confirmed")).to_have_text("2 confirmed polyps")
        expect(page.locator("#polyps img").last).to_have_js_property("naturalHeight", 256)
    review, states = read(results)
    assert states == [ACCEPTED, REJECTED, MERGED]
    assert (review.reviewers, review.caecum_s, review.missed[0].frame) == (["Dr Test"], 0.48, 12)
    after = files_in(results.parent)
    assert after.pop(verdicts_file_of(results))
    assert after == before
    assert url.startswith("http://127.0.0.1:")
    assert all(each.startswith((url, "data:")) for each in requests)


def test_by_touch(tablet, results):
    with reviewing(results, reviewer="Dr Test") as url:
        tablet.goto(url)
        for count, target in enumerate(("[data-do=accept]", "[data-do=reject]", "#polyps button")):
            expect(tablet.locator("#items .unjudged")).to_have_count(3 - count)
            ready(tablet)
            tablet.tap(target)
        expect(tablet.locator("#items b")).to_have_text(["Polyp 1", "Rejected", "Same as polyp 1"])
        tablet.tap("[data-do=undo]")
        expect(tablet.locator("#items b").last).to_have_text("To judge")
        ready(tablet)
        tablet.tap("#play")
        tablet.tap("#position", position={"x": 4, "y": 20})
        on_frame(tablet, 0)
        tablet.tap("[data-do=forward]")
        on_frame(tablet, 1)
        tablet.tap("#caecum")
        expect(tablet.locator("#withdrawal")).to_contain_text("Caecum at")
        tablet.tap("[data-do=missed]")
        area, touch = (
            tablet.locator("#picture").bounding_box(),
            tablet.context.new_cdp_session(tablet),
        )
        scale = area["width"] / WIDTH
        top = area["y"] + (area["height"] - 180 * scale) / 2
        for kind, corner in (("touchStart", RIGHT[:2]), ("touchMove", RIGHT[2:]), ("touchEnd", ())):
            points = corner and [{"x": area["x"] + corner[0] * scale, "y": top + corner[1] * scale}]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": list(points)})
        tablet.tap("[data-do=saveMissed]")
        expect(tablet.locator("#confirmed")).to_have_text("2 confirmed polyps")
        assert tablet.evaluate("document.documentElement.scrollWidth") == 768
        sizes = [each.bounding_box() for each in tablet.locator("button:visible").all()]
        assert min(min(each["width"], each["height"]) for each in sizes) >= 44
    review, states = read(results)
    assert (states, review.caecum_s) == ([ACCEPTED, REJECTED, UNJUDGED], 0.04)
    assert review.missed[0].xyxy == pytest.approx(RIGHT, abs=1)


def test_a_loop_marks_only_its_own_box_in_dicom_that_no_browser_plays(page, tmp_path):
    video = write_clip(tmp_path / "a.mpg", count=37, codec="mpeg2video")
    source = video_dicom(tmp_path / "IM1", video, uid.MPEG2MPML, count=37)
    results = run_with_tracks(source, tmp_path / "a.jsonl", {1: (12, 18, LEFT), 2: (12, 18, RIGHT)})
    with reviewing(results) as url:
        page.goto(url)
        page.evaluate(
            "played = []; new MutationObserver(() => played.push(stage.dataset.frame))"
            ".observe(stage, { attributes: true })"
        )
        page.wait_for_function("() => played.includes('2')")  # The loop has come round.
        played = list(dict.fromkeys(int(each) for each in page.evaluate("played") if each))
        assert played[played.index(27) :][:3] == [27, 28, 2]
        for key, (x1, _, x2, y2) in (("Enter", RIGHT), ("ArrowUp", LEFT)):
            page.evaluate(
                "key => [key, ' '].forEach(key => document.body.dispatchEvent("
                "new KeyboardEvent('keydown', { key, bubbles: true })))",
                key,
            )
            on_frame(page, 12)
            drawn = page.locator("#picture").evaluate(DRAWN_BOX, [WIDTH, 180])
            assert drawn == pytest.approx([x1, x2, y2], abs=3)


def test_a_study(page, clip, tmp_path):
    rows = ["file,status,cause,duration_s,attention"]
    for name in ("a.mp4", "<i>b.mp4", "c.mp4"):
        run_with_tracks(clip, tmp_path / f"{name}.jsonl", {1: THREE[1]})
        rows.append(f"{name},complete,,1.48,1 sighting to review")
    (tmp_path / "summary.csv").write_text("\n".join([*rows, "d.mp4,failed,not a video file,,"]))
    act(tmp_path / "a.mp4.jsonl", "accept", 1)
    with reviewing(tmp_path, reviewer="Dr Test") as url:
        page.goto(url)
        expect(page.locator("#totals")).to_contain_text("2 of 3 sightings to judge · 1 confirmed")
        expect(page.locator("td:last-child")).to_have_text(["", "", "", "failed: not a video file"])
        for name in ("<i>b.mp4", "c.mp4"):
            page.keyboard.press("Enter")
            expect(page.locator("h1")).to_have_text(name)
            press(page, "a", "Polyp 1")
        page.keyboard.press("Enter")
        expect(page.locator("#totals")).to_contain_text("0 of 3 sightings to judge · 3 confirmed")
        page.keyboard.press("u")
        expect(page.locator("h1")).to_have_text("c.mp4")
        expect(page.locator("#items b")).to_have_text("To judge")


def test_stills(page, tmp_path):
    (folder := tmp_path / "stills").mkdir()
    for index in range(3):
        Image.fromarray(screen(index, marked=index != 1)).save(folder / f"{index}.tiff")
    marker_pipeline(folder, out=(results := tmp_path / "boxes.jsonl")).run()
    with reviewing(results, reviewer="Dr Test") as url:
        page.goto(url)
        press(page, "r", "Rejected", "To judge")
        press(page, "a", "Rejected", "Polyp 1")
        page.keyboard.press("ArrowLeft")
        on_frame(page, 1)
        page.keyboard.type("x\n")
        expect(page.locator("#items b")).to_have_text(["Rejected", "Polyp 1", "Polyp 2"])
    review, states = read(results)
    assert (states, review.missed[0].file) == ([REJECTED, SECOND], "1.tiff")


def test_a_rerun_or_a_lost_recording_lets_nothing_be_judged_unseen(page, tmp_path):
    source = write_clip(tmp_path / "a.mp4", count=37)
    results = run_with_tracks(source, tmp_path / "boxes.jsonl", THREE)
    with reviewing(results, reviewer="Dr Test") as url:
        page.goto(url)
        press(page, "a", "Polyp 1", "To judge", "To judge")
        ready(page)
        run_with_tracks(source, results, {2: THREE[3]})
        page.keyboard.press("r")
        expect(page.locator("#error")).to_contain_text("NOT SAVED: the results have changed")
        source.unlink()
        page.reload()
        expect(page.locator("#items button")).to_contain_text(["earlier run", "To judge"])
        expect(page.locator("#curtain")).to_contain_text("is no longer there")
        expect(page.locator("[data-do=reject]")).to_be_disabled()
    assert read(results)[1] == [UNJUDGED]


def test_a_verdict_survives_a_kill(page, results):
    with started("review", results, "--reviewer", "Dr Test") as command:
        page.goto(re.search(r"http://\S+", command.stderr.readline())[0])
        press(page, "a", "Polyp 1", "To judge", "To judge")
        ready(page)
        command.kill()
        command.wait()
        press(page, "r", "Polyp 1", "To judge", "To judge")
        expect(page.locator("#error")).to_contain_text("NOT SAVED")
    assert read(results)[1] == [ACCEPTED, UNJUDGED, UNJUDGED]


def test_the_command_ends_cleanly(results):
    with started("review", results) as command:
        command.stderr.readline()
        command.send_signal(signal.SIGINT)
        assert (command.wait(), command.stderr.read()) == (0, "")
    missing = avpdn("review", results.with_name("none.jsonl"))
    assert (missing.returncode, missing.stderr.count("\n")) == (1, 1)


def test_other_sites_can_neither_read_nor_post(page, results):
    elsewhere = [
        Route("/", lambda request: HTMLResponse("", headers={"Content-Security-Policy": ""}))
    ]
    body = json.dumps({"action": "accept", "item": "sighting-1", "reviewer": "Dr Test"})
    with reviewing(results) as url, serving("127.0.0.1:0", elsewhere) as other_site:
        version = json.load(urlopen(f"{url}/recordings/0"))["version"]
        frame, verdicts = (
            f"{url}/recordings/0/{end}?version={version}" for end in ("frames/0", "verdicts")
        )
        post = (
            "([url, body]) => fetch(url, { method: 'POST', mode: 'no-cors', body }).catch(() => 0)"
        )
        look = "src => Object.assign(new Image(), { src }).decode().then(() => true, () => false)"
        page.goto(other_site)
        page.evaluate(post, [verdicts, body])
        assert not page.evaluate(look, frame)
        assert not page.evaluate("url => fetch(url).then(() => true, () => false)", f"{url}/study")
        for headers in ({"Origin": other_site}, {"Host": "rebound.example"}):
            with pytest.raises(HTTPError, match="403"):
                urlopen(Request(verdicts, body.encode(), headers))
        with pytest.raises(HTTPError, match="400"):
            urlopen(Request(verdicts, body.replace("Dr Test", " ").encode()))
        assert not verdicts_file_of(results).exists()
        page.goto(url)  # The same requests succeed from the page itself.
        page.evaluate(post, [verdicts, body])
        assert page.evaluate(look, frame)
    assert read(results)[1][0] == ACCEPTED
