"""`report` and `annotate`, from stored results."""

import base64
import io
import os
import re
import shutil

import numpy as np
import pandas
import pytest
from PIL import Image
from playwright.sync_api import expect

from avpdn_stream.archive.summary import Row, write_summary
from avpdn_stream.core.boxes import Box
from avpdn_stream.core.errors import AvpdnError, SourceError, UsageError
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.results.report.index import BatchReport
from avpdn_stream.results.report.recording import write_report
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.verdicts import (
    Verdict,
    VerdictsFile,
    identity,
    tracks_of,
    verdicts_file_of,
)
from tests.clips import decode, packet_spans, write_clip
from tests.command import avpdn
from tests.marker import MarkerEngine, marker_box, marker_pipeline, screen
from tests.results.studies import frames, write_results

LONG_NAME = "room_2/2000-01-31_case_000123_colonoscopy_withdrawal_second_attempt_1080p50.mp4"


class InsideEngine(MarkerEngine):
    def __call__(self, pictures):
        scene = np.tile(np.float32([1, 0, 0]), (len(pictures), 1))
        return super().__call__(pictures)._replace(scene=scene)


@pytest.fixture(autouse=True)
def _no_second_look(monkeypatch):
    """What the shipped weights make of a synthetic picture must not decide these tests."""
    monkeypatch.setattr("avpdn_stream.results.screening.chance_of_inside", lambda *_: 1.0)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Two sightings and a flash, beside a panel with a white name on it."""
    shown = [*range(5, 20), 60, *range(130, 145)]
    pictures = [screen(index, marked=index in shown) for index in range(150)]
    for pixels in pictures:
        pixels[100:103, 10:80] = 255
    return write_clip(tmp_path_factory.mktemp("review") / "<b>.mp4", pictures=pictures)


def store(source, out, **options):
    marker_pipeline(source, out=out, engine=InsideEngine(), **options).run()
    return out


def report(results, **options):
    write_report(results, page := results.with_suffix(".html"), **options)
    return page


def summarise(folder, *rows):
    """Writes the tables as `batch` does, for all the results in the folder."""
    runs = {
        path.relative_to(folder).with_suffix("").as_posix(): RunFile.beside(path)
        for path in sorted(folder.rglob("*.jsonl"))
    }
    write_summary(folder, [*rows, *(Row.of_run(name, run) for name, run in runs.items())])


def report_batch(folder, *, source=None, pictures=True, overwrite=False):
    list(BatchReport(folder, pictures=pictures, overwrite=overwrite).write(source))


def table(path):
    return pandas.read_csv(path, index_col="file", keep_default_na=False)


def pictures_in(page, kind="best"):
    encoded = re.findall(rf'enlarge {kind}"><img[^>]+base64,([^"]+)', page.read_text())
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in encoded]


def drawn_frame(pixels):
    """The corners of all that is drawn in green."""
    rows, columns = np.nonzero(pixels[..., 1].astype(int) - pixels[..., 0] > 130)
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()])


@pytest.mark.parametrize("roi", ["auto", "full"])
def test_cards_show_the_best_frame_and_only_its_picture_area(video, tmp_path, monkeypatch, roi):
    # The marker is a drawn square, which would rightly be masked as an inset.
    monkeypatch.setattr("avpdn_stream.render.furniture.insets", lambda _, field, *a: field & False)
    page = report(store(video, tmp_path / "a.jsonl", roi=roi))
    assert "blacked out" not in page.read_text()
    for pixels, frame in zip(pictures_in(page), (5, 130), strict=True):
        height, width, _ = pixels.shape
        assert width / height == pytest.approx(218 / 180, abs=0.04)
        rows = np.flatnonzero((pixels[..., 2].astype(int) - pixels[..., 0] > 150).sum(1) > 60)
        assert np.median(rows) / 2 == pytest.approx(np.mean(marker_box(frame)[1::2]), abs=1.5)
    assert len(pictures_in(page, "moment")) == 8
    for pixels in pictures_in(page, "close-up"):
        assert (pixels[..., 2].astype(int) - pixels[..., 0] > 150).mean() > 0.2


@pytest.mark.parametrize("colour", [(225, 215, 190), (255, 255, 255)])
def test_a_light_panel_that_touches_the_picture_is_cut_off(tmp_path, colour):
    pixels = screen(0, 640, 360)
    pixels[:, :192] = colour
    pixels[100:108, 20:170] = (0, 200, 0)  # This stands for the name.
    clip = write_clip(tmp_path / "a.mp4", pictures=[pixels] * 8)
    (card,) = pictures_in(report(store(clip, tmp_path / "a.jsonl")))
    assert card.shape[1] / card.shape[0] == pytest.approx(436 / 360, abs=0.05)


def test_each_card_marks_its_own_box_also_inside_a_larger_one(clip, tmp_path):
    large, small = (130.0, 30.0, 290.0, 150.0), (230.0, 100.0, 260.0, 130.0)

    def two_polyps(result):
        result.boxes = [Box(large, 0.9, "polyp", 1, True), Box(small, 0.8, "polyp", 2, True)]
        return result

    page = report(store(clip, tmp_path / "a.jsonl", stages=[two_polyps]))
    for kind, boxes in (("best", [large, small]), ("moment", [large] * 4 + [small] * 4)):
        for pixels, (x1, y1, x2, y2) in zip(pictures_in(page, kind), boxes, strict=True):
            left, top, right, bottom = drawn_frame(pixels) * 180 / len(pixels)
            # The frame is drawn about three pixels outside the box.
            assert (right - left, bottom - top) == pytest.approx((x2 - x1 + 6, y2 - y1 + 6), abs=5)
            assert (top + bottom) / 2 == pytest.approx((y1 + y2) / 2, abs=3)


def test_a_withheld_best_frame_leaves_the_other_moments(clip, tmp_path):
    def leave(result):
        result.scene = "outside" if result.frame == 0 else result.scene
        return result

    page = report(store(clip, tmp_path / "a.jsonl", stages=[leave]))
    assert "not shown. The frame is from outside the body." in page.read_text()
    assert [len(pictures_in(page, kind)) for kind in ("best", "close-up", "moment")] == [0, 1, 4]


def test_a_card_says_when_masking_covers_its_box(clip, tmp_path, monkeypatch):
    def upper_half(view, field, *_):
        return field & (np.arange(len(field)) < len(field) / 2)[:, None]

    monkeypatch.setattr("avpdn_stream.render.furniture.insets", upper_half)
    assert "box is blacked out" in report(store(clip, tmp_path / "a.jsonl")).read_text()


def test_no_polyp_and_no_recording(tmp_path, clip):
    plain = write_clip(tmp_path / "a.mp4", pictures=[screen(0, marked=False)])
    assert ">nothing found<" in report(store(plain, tmp_path / "plain.jsonl")).read_text()
    moved = shutil.copy(clip, tmp_path / "b.mp4")
    out = store(moved, tmp_path / "moved.jsonl")
    moved.unlink()
    text = report(out).read_text()
    assert "Pictures are missing" in text and "1 sighting" in text and str(tmp_path) not in text
    with pytest.raises(SourceError, match="not the recording"):
        report(out, overwrite=True, source=plain)
    assert len(pictures_in(page := report(out, overwrite=True, source=clip))) == 1
    with pytest.raises(AvpdnError, match="would lose pictures"):
        report(out, overwrite=True)
    assert len(pictures_in(page)) == 1
    assert not pictures_in(report(out, overwrite=True, pictures=False))


def test_unfinished_results_say_so(video, tmp_path):
    for _ in marker_pipeline(video, out=tmp_path / "a.jsonl"):
        break
    assert "the run was interrupted" in report(tmp_path / "a.jsonl", pictures=False).read_text()


def test_stills_get_a_card_each(tmp_path):
    for index in range(3):
        Image.fromarray(screen(index, marked=index > 0)).save(tmp_path / f"{index}.png")
    page = report(store(tmp_path, tmp_path / "a.jsonl"))
    assert len(pictures_in(page)) == 2 and "2 of 3 have a box" in page.read_text()


def test_each_feed_has_a_section(clip, video, tmp_path):
    out = tmp_path / "a.jsonl"
    marker_pipeline(f"left={clip}", f"right={video}", out=out, engine=InsideEngine()).run()
    assert len(pictures_in(report(out))) == 3
    assert len(pictures_in(report(out, feed="right", overwrite=True))) == 2
    with pytest.raises(UsageError, match="give --feed"):
        report(out, source=clip, overwrite=True)


def test_a_batch_is_reported_with_damage_and_again_after_changes(clip, tmp_path):
    archive, out = tmp_path / "archive", tmp_path / "out"
    archive.mkdir()
    cut = write_clip(archive / "cut.ts", count=30)
    os.truncate(cut, packet_spans(cut)[22][0] + 100)
    for name in ("a.mp4", "b.mp4", "later.mp4"):
        shutil.copy(clip, archive / name)
    for name in ("a.mp4", "b.mp4", "cut.ts"):
        store(archive / name, out / f"{name}.jsonl")
    summarise(out)
    report_batch(out)
    assert len(pictures_in(out / "cut.ts.html")) == 1
    assert "damaged" in table(out / "summary.csv").attention["cut.ts"]

    written = (out / "a.mp4.html").stat().st_mtime_ns
    store(archive / "later.mp4", out / "later.mp4.jsonl")
    summarise(out)
    report_batch(out)
    assert (out / "a.mp4.html").stat().st_mtime_ns == written
    assert "later.mp4.html" in (out / "index.html").read_text()

    archive.rename(tmp_path / "moved")
    with pytest.raises(AvpdnError, match="4 recordings without a new page"):
        report_batch(out, overwrite=True)
    assert len(pictures_in(out / "a.mp4.html")) == 1

    (out / "b.mp4.jsonl").unlink()
    os.truncate(out / "a.mp4.jsonl", 3000)
    report_batch(out, source=tmp_path / "moved")
    attention = table(out / "summary.csv").attention
    assert "are cut short" in attention["a.mp4"] and "are missing" in attention["b.mp4"]
    assert (out / "index.html").read_text().count("remark flagged") == 3

    with pytest.raises(UsageError, match="has pictures; give --overwrite"):
        report_batch(out, pictures=False)
    (out / "mine.mp4.html").write_text("Someone else wrote this.")
    report_batch(out, pictures=False, overwrite=True)
    assert not any("data:image/jpeg" in page.read_text() for page in out.glob("*.html"))
    assert (out / "mine.mp4.html").exists()
    (out / "index.html").write_text("Someone else wrote this.")
    with pytest.raises(UsageError, match="exists; give --overwrite"):
        report_batch(out)


def test_tables_and_pages_count_what_the_doctor_confirmed(tmp_path):
    results = frames(
        ("o", 5), ("i", 50), ("o", 5), sightings=[(10, 12), (20, 22), (30, 32), (40, 42)]
    )
    path = write_results(tmp_path / "a.mp4.jsonl", results)
    summarise(tmp_path, Row("b.mp4", "failed", "not a video file"))
    before = table(tmp_path / "summary.csv").loc["a.mp4"]
    assert (float(before.duration_s), float(before.inside_s)) == (60, 50)
    assert (before.best_score, before.confirmed_polyps) == ("0.8", "")
    assert before.attention == "4 sightings to review"

    tracks = tracks_of(results)
    by = {"recording": identity(StoredResults(path), "0"), "reviewer": "Dr Example", "note": "=1"}
    judged = [("accepted", "a"), ("accepted", "a"), ("rejected", None)]
    verdicts = [
        Verdict(kind=kind, polyp=polyp, frame=tracks[n][0][0], track=tracks[n], **by)
        for n, (kind, polyp) in enumerate(judged, 1)
    ]
    missed = {"frame": 500, "time_s": 50, "track": [(500, 1, 1, 9, 9)], "polyp": "b"}
    verdicts += [
        Verdict(kind="missed", **missed, **by),
        Verdict(kind="caecum", frame=80, time_s=8, **by),
    ]
    VerdictsFile(verdicts=verdicts).write(verdicts_file_of(path))
    table(tmp_path / "summary.csv").assign(ward="east").to_csv(tmp_path / "summary.csv")
    done = avpdn("report", tmp_path, "--no-pictures")
    assert done.returncode == 0, done.stderr
    after = table(tmp_path / "summary.csv").loc["a.mp4"]
    assert (int(after.confirmed_polyps), float(after.withdrawal_s), after.ward) == (2, 47, "east")
    assert after.attention == "1 sighting to review"
    every = table(tmp_path / "sightings.csv")
    assert list(every.verdict) == ["accepted", "merged", "rejected", "unjudged", "missed"]
    assert list(every.polyp) == ["1", "1", "", "", "2"] and every.note.iloc[0] == "'=1"
    text = (tmp_path / "a.mp4.html").read_text()
    assert "Confirmed polyps</dt><dd>2<" in text and "Withdrawal</dt><dd>0:47<" in text


def test_a_batchs_tables_are_whole_after_its_folder_has_moved(tmp_path):
    write_results(tmp_path / "old/a.mp4.jsonl", frames(("i", 5), sightings=[(1, 2)]))
    summarise(moved := (tmp_path / "old").rename(tmp_path / "new"))
    assert table(moved / "summary.csv").inside_s["a.mp4"] == 5
    assert list(table(moved / "sightings.csv").start_s) == [1]


def test_a_batchs_pages_in_a_browser(video, page, tmp_path):
    names = ["=1+1.mp4", "a/100% #1.mp4", "a/<b>.mp4"]
    for name in names[1:]:
        store(video, tmp_path / f"{name}.jsonl")
    summarise(tmp_path, Row(names[0], "failed", "<i>not</i> a video"))
    report_batch(tmp_path)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator("tbody .name")).to_have_text(names)
    assert page.locator("b, i").count() == 0
    page.get_by_role("link", name="#1").click()
    page.get_by_role("link", name="All recordings").click()
    page.get_by_role("link", name="4 sightings").click()
    page.get_by_role("link", name="<b>").first.click()
    expect(page.locator("h1")).to_have_text("a/<b>.mp4")
    expect(page.locator(":target strong")).to_have_text("1. 0:00.2 to 0:00.7")
    page.locator(".lane a").last.click()
    expect(page.locator(":target strong")).to_have_text("2. 0:05.2 to 0:05.7")
    expect(page.locator(":target .best img")).to_have_js_property("naturalHeight", 360)
    (best := page.locator(":target .best")).press("Enter")
    assert page.locator("dialog img").bounding_box()["height"] > 2 * best.bounding_box()["height"]
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog output")).to_contain_text("2. Close-up")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    assert all(url.startswith(("file:", "data:")) for url in requests)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    seen = [(600, 603), (601, 640), (602, 604), (650, 651), (1800, 1801), (3598, 3599)]
    hour = frames(("i", 3600), sightings=seen)[::5]
    write_results(folder / f"{LONG_NAME}.jsonl", hour, every=5)
    for name, scene in (("clean9", "i"), ("clean10", "i"), ("black", "b"), ("old", "?")):
        write_results(folder / f"{name}.mp4.jsonl", frames((scene, 10)))
    cut = ["near frame 100 (9.90 s): the file is cut short"]
    write_results(folder / "cut.mp4.jsonl", frames(("i", 10)), damage=cut)
    summarise(folder, Row("empty.mp4", "failed", "the file is empty"))
    report_batch(folder, pictures=False)
    return folder


def test_the_index_tells_outcomes_apart_and_sorts(study, page):
    page.goto((study / "index.html").as_uri())
    looks = page.locator(".tally .outcome").evaluate_all(
        "all => all.map(e => [e.textContent, e.dataset.sign, getComputedStyle(e).backgroundColor])"
    )
    assert [len(set(each)) for each in zip(*looks, strict=True)] == [6, 6, 6]
    expect(page.locator("tfoot .number")).to_have_text(["6", "\N{EN DASH}", "1:00:50", "1:00:30"])
    names = page.locator("tbody .name")
    for first in (LONG_NAME, "black.mp4"):
        page.get_by_role("button", name="Duration").click()
        expect(names.first).to_have_text(first)
        expect(names.last).to_have_text("empty.mp4")
    page.get_by_role("button", name="Recording").press("Enter")
    assert names.all_text_contents()[:3] == ["black.mp4", "clean9.mp4", "clean10.mp4"]


# Returns each word or number that lies on two lines, or sticks out of its cell or the page.
BROKEN_WORDS = """() => {
  const broken = [], walk = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walk.nextNode()) {
    const node = walk.currentNode, range = new Range();
    const room = node.parentElement.closest("td, th, figure, body").getBoundingClientRect();
    for (const word of node.data.matchAll(/[^\\s_/]+/g)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const parts = [...range.getClientRects()];
      if (parts.length > 1 || parts.some((p) => p.left < room.left - 1 || p.right > room.right + 1))
        broken.push(word[0]);
    }
  }
  return broken;
}"""


@pytest.mark.parametrize(
    ("width", "media"),
    [(1280, "screen"), (768, "screen"), (703, "print")],  # The last is A4 less its margins.
)
def test_no_word_breaks_and_each_sighting_can_be_tapped(study, page, width, media):
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(media=media)
    for name in ("index", "sightings", "cut.mp4", LONG_NAME):
        page.goto((study / f"{name}.html").as_uri())
        assert page.evaluate(BROKEN_WORDS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(page.locator(".lane")).to_have_count(4)
    boxes = [each.bounding_box() for each in page.locator(".lane a").all()]
    assert len(boxes) == 6 and all(min(box["width"], box["height"]) >= 40 for box in boxes)
    for box, number in zip(boxes, page.locator(".lane a").all_text_contents(), strict=True):
        for x in (box["x"] + 4, box["x"] + box["width"] - 4):
            under = "([x, y]) => document.elementFromPoint(x, y).textContent"
            assert page.evaluate(under, [x, box["y"] + 20]) == number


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
