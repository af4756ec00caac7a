"""`report` and `annotate`, from stored results."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from avpdn_stream.archive.summary import Row, write_summary
from avpdn_stream.core.run_file import RunFile
from tests.clips import decode, write_clip
from tests.command import avpdn
from tests.marker import marker_box, marker_pipeline, screen


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Two sightings and a flash, beside a panel with a white name on it."""
    shown = [*range(5, 20), 60, *range(130, 145)]
    pictures = [screen(index, marked=index in shown) for index in range(150)]
    for pixels in pictures:
        pixels[100:103, 10:80] = 255
    return write_clip(tmp_path_factory.mktemp("review") / "<b>.mp4", pictures=pictures)


def store(source, out, **options):
    marker_pipeline(source, out=out, **options).run()
    return out


def pictures_in(page):
    encoded = re.findall(r"base64,([^\"]+)", page.read_text())
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in encoded]


@pytest.mark.parametrize("roi", ["auto", "full"])
def test_cards_show_the_best_frame_and_only_its_picture_area(video, tmp_path, roi):
    assert avpdn("report", store(video, tmp_path / "a.jsonl", roi=roi)).returncode == 0
    pictures = pictures_in(tmp_path / "a.html")
    for pixels, frame in zip(pictures, (5, 130), strict=True):
        height, width, _ = pixels.shape
        assert width / height == pytest.approx(218 / 180, abs=0.04)
        rows = np.flatnonzero((pixels[..., 2].astype(int) - pixels[..., 0] > 150).sum(1) > 60)
        assert np.median(rows) / 2 == pytest.approx(np.mean(marker_box(frame)[1::2]), abs=1.5)


@pytest.mark.parametrize("colour", [(225, 215, 190), (255, 255, 255)])
def test_a_light_panel_that_touches_the_picture_is_cut_off(tmp_path, colour):
    pixels = screen(0, 640, 360)
    pixels[:, :192] = colour
    pixels[100:108, 20:170] = (0, 200, 0)  # the name
    avpdn(
        "report", store(write_clip(tmp_path / "a.mp4", pictures=[pixels] * 8), tmp_path / "a.jsonl")
    )
    (card,) = pictures_in(tmp_path / "a.html")
    assert card.shape[1] / card.shape[0] == pytest.approx(436 / 360, abs=0.05)


def test_a_batchs_pages_in_a_browser(video, page, tmp_path):
    rows = [Row("=1+1.mp4", "failed", "<i>not</i> a video")]
    for name in ("a/<b>.mp4", "a/100% #1.mp4"):
        rows.append(Row.of_run(name, RunFile.beside(store(video, tmp_path / f"{name}.jsonl"))))
    write_summary(tmp_path, rows)
    done = avpdn("report", tmp_path)
    assert done.returncode == 0, done.stderr
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator("td:first-child")).to_have_text([row.file for row in rows])
    assert page.locator("b, i").count() == 0
    page.get_by_text("#1").click()
    page.go_back()
    page.get_by_text("<b>").click()
    expect(page.locator("h1")).to_have_text("<b>.mp4")
    expect(page.locator("figure strong")).to_have_text(
        ["1. 0:00.2 to 0:00.7", "2. 0:05.2 to 0:05.7"]
    )
    page.locator("svg a").last.click()
    expect(page.locator(":target img")).to_have_js_property("naturalHeight", 360)
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_no_polyp_and_no_recording(tmp_path, clip):
    plain = write_clip(tmp_path / "a.mp4", pictures=[screen(0, marked=False)])
    avpdn("report", store(plain, tmp_path / "plain.jsonl"))
    assert "0 sightings" in (tmp_path / "plain.html").read_text()
    (moved := tmp_path / "b.mp4").write_bytes(clip.read_bytes())
    out = store(moved, tmp_path / "moved.jsonl")
    moved.unlink()
    assert "pictures are missing" in avpdn("report", out).stderr
    assert "1 sighting" in (tmp_path / "moved.html").read_text()
    assert "not the recording" in avpdn("report", out, "--overwrite", "--source", plain).stderr
    avpdn("report", out, "--overwrite", "--source", clip)
    assert len(pictures_in(tmp_path / "moved.html")) == 1


def test_unfinished_results_say_so(video, tmp_path):
    for _ in marker_pipeline(video, out=tmp_path / "a.jsonl"):
        break
    avpdn("report", tmp_path / "a.jsonl")
    assert "Status: interrupted" in (tmp_path / "a.html").read_text()


def test_stills_get_a_card_each(tmp_path):
    for index in range(3):
        Image.fromarray(screen(index, marked=index > 0)).save(tmp_path / f"{index}.png")
    avpdn("report", store(tmp_path, tmp_path / "a.jsonl"))
    assert len(pictures_in(tmp_path / "a.html")) == 2


@pytest.mark.parametrize("part", [{}, {"start": 5, "every": 2}])
def test_annotate_gives_the_video_of_the_run(video, tmp_path, part):
    out = store(video, tmp_path / "a.jsonl", annotate=tmp_path / "run.mp4", **part)
    done = avpdn("annotate", out, "--out", tmp_path / "later.mp4")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "later.mp4").read_bytes() == (tmp_path / "run.mp4").read_bytes()
    assert len(decode(tmp_path / "later.mp4")) == (12 if part else 150)
    assert "is an input" in avpdn("annotate", out, "--out", video, "--overwrite").stderr


def test_a_failed_overwrite_keeps_the_earlier_page_and_video(clip, tmp_path):
    out = store(clip, tmp_path / "a.jsonl")
    commands = {"a.html": ("report", out), "b.mp4": ("annotate", out, "--out", tmp_path / "b.mp4")}
    out.write_text(out.read_text() + "not a record\n")
    for name, command in commands.items():
        (tmp_path / name).write_text("earlier")
        assert "line 38: not a record" in avpdn(*command, "--overwrite").stderr
        assert (tmp_path / name).read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))
