import csv
import json
import re
import shutil
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from playwright.sync_api import expect

from avpdn_stream.cli import main
from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.tables import write_table
from avpdn_stream.results import masked_video, screening
from avpdn_stream.results.findings import examine
from avpdn_stream.results.pictures import reopen_source, safe_pictures, with_pictures
from avpdn_stream.results.review.server import reviewing
from avpdn_stream.results.sharing import SharedCopy
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import open_study
from avpdn_stream.results.verdicts import Verdict, VerdictsFile, identity, tracks_of
from tests.clips import add_sound, decode, remux, write_clip
from tests.dicom_files import jpeg_dicom
from tests.marker import marker_detector, marker_pipeline
from tests.results.test_pictures import SceneEngine
from tests.screens import SCREENS, room, shown_by

SCREEN = SCREENS["on the tissue"]
RECORDING = "Testperson 1960-02-01/Testperson colon.mp4"
FRAMES, INSIDE = 24, range(4, 20)
SECRETS = re.compile(r"testperson|fakedoc|secret note|\d{4}-\d\d-\d\d|pytest", re.IGNORECASE)


@pytest.fixture(autouse=True)
def _second_look(monkeypatch):
    detector = marker_detector(SceneEngine())
    monkeypatch.setattr(screening, "scene_detector", lambda: detector)


def frame(index):
    return SCREEN.draw(index, None if index in INSIDE else room(index))


def run(source, out, **options):
    out.parent.mkdir(parents=True, exist_ok=True)
    marker_pipeline(source, engine=SceneEngine(), out=out, **options).run()
    return out


def share(results, out, **options):
    copy = SharedCopy(results, out, **options)
    list(copy.write())
    return open_study(out).recordings


def judge(results, *, file=None):
    stored = StoredResults(results)
    track = next(iter(tracks_of(list(stored)).values()))
    about = {"recording": identity(stored, "0"), "reviewer": "Dr Fakedoc", "note": "secret note"}
    about |= {"frame": track[0][0], "time_s": None if file else 0.2, "file": file, "track": track}
    with VerdictsFile.editing(results) as document:
        document.verdicts += [
            Verdict(kind="rejected", withdrawn=True, **about),
            Verdict(kind="accepted", polyp="a", ward="Testperson's", **about),
        ]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    def with_tags_and_sound(container):
        container.metadata.update(title="Testperson", creation_time="2020-01-02T03:04:05Z")
        return add_sound(container)

    path = tmp_path_factory.mktemp("archive") / RECORDING
    path.parent.mkdir()
    pictures = [frame(index)[0] for index in range(FRAMES)]
    return write_clip(path, pictures=pictures, rate=20, before=with_tags_and_sound)


@pytest.fixture(scope="module")
def study(clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("Testperson")
    judge(run(clip, folder / f"{RECORDING}.jsonl"))
    rows = [(RECORDING, "complete", ""), ("Testperson 2.avi", "failed", "/Testperson 2.avi: empty")]
    write_table(folder / "summary.csv", ("file", "status", "cause"), rows)
    return folder


def assert_no_secret(out):
    for path in out.rglob("*"):
        assert not SECRETS.search(str(path.relative_to(out)))
        if path.is_file():
            text = re.sub(r"base64,[^\"]*", "", path.read_text("latin-1"))
            assert not SECRETS.search(text), path


def pictures_in(recording):
    """As `review` and `export` get them."""
    stored = StoredResults(recording.results)
    return {r.frame: r.pixels() for r in with_pictures(stored, reopen_source(stored, "0", None))}


def test_a_copy_with_video(study, tmp_path):
    share(study, tmp_path / "copy", video=True)
    out = (tmp_path / "copy").rename(tmp_path / "received")
    failed, good = sorted(open_study(out).recordings, key=lambda each: each.status, reverse=True)
    assert (failed.status, good.status) == ("failed", "complete")
    assert re.fullmatch(r"folder-\w+/recording-\w+\.mp4", good.name)
    assert_no_secret(out)
    assert b"mp4a" not in (out / good.name).read_bytes()
    pictures = pictures_in(good)
    assert len(pictures) == FRAMES
    for index, pixels in pictures.items():
        original, secret = frame(index)
        assert pixels[secret].max() < 30
        if index in INSIDE:
            assert np.abs(pixels.astype(int) - original)[140:230, 300:480].mean() < 4
        else:
            assert pixels.max() < 5
    stored = StoredResults(good.results)
    (card,) = safe_pictures(stored, "0", list(stored)[10:11])
    assert shown_by(card)[pictures[10].max(2) > 30].all()  # It is not masked a second time.
    findings = examine(good).findings
    assert [each.verdict for each in findings.items] == ["accepted"]
    assert re.fullmatch(r"reviewer-\w+", *findings.reviewers)
    assert "data:image/jpeg" in (out / f"{good.name}.html").read_text()
    with (tmp_path / "copy.key.csv").open(encoding="utf-8-sig") as file:
        key = {row["original"]: row["pseudonym"] for row in csv.DictReader(file)}
    assert key[RECORDING] in good.name
    assert key["Dr Fakedoc"] == findings.reviewers[0]
    assert not (tmp_path / "copy.key.csv").stat().st_mode & 0o077
    assert CliRunner().invoke(main, ["report", str(out), "--overwrite"]).exit_code == 0


def test_the_other_hospital_can_review_the_copy(page, study, tmp_path):
    share(study, tmp_path / "copy", video=True)
    with reviewing(tmp_path / "copy", reviewer="Dr Test") as url:
        page.goto(url)
        expect(page.locator("#totals")).to_contain_text("1 confirmed")
        page.get_by_text(re.compile("folder-")).click()
        expect(page.locator("#items b")).to_have_text("Polyp 1")
        expect(page.locator("[data-do=reject]:visible")).to_be_enabled()
        page.keyboard.press("r")
        expect(page.locator("#items b")).to_have_text("Rejected")


def test_the_other_hospital_can_export_the_copy(study, tmp_path):
    share(study, tmp_path / "copy", video=True)
    command = ["export", str(tmp_path / "copy"), "--format", "yolo", "--pictures"]
    assert CliRunner().invoke(main, [*command, "--out", str(tmp_path / "set")]).exit_code == 0
    images = list((tmp_path / "set").rglob("*.jpg"))
    assert images
    for image in images:
        assert np.asarray(Image.open(image))[..., 0].mean() > 100
        assert next((tmp_path / "set").rglob(f"{image.stem}.txt")).read_text().startswith("0 ")


def test_without_video_the_copy_has_no_picture_and_still_opens(study, tmp_path):
    out = tmp_path / "copy"
    assert CliRunner().invoke(main, ["share", str(study), "--out", str(out)]).exit_code == 0
    assert_no_secret(out)
    assert not any(b"data:image/jpeg" in page.read_bytes() for page in out.rglob("*.html"))
    assert not list(out.rglob("*.mp4"))
    assert CliRunner().invoke(main, ["report", str(out)]).exit_code == 0
    (good,) = (each for each in open_study(out).recordings if each.results)
    assert examine(good).findings.figures.confirmed_polyps == 1


def test_frames_that_the_run_passed_over_are_in_the_video(clip, tmp_path):
    results = run(clip, tmp_path / "a.jsonl", every=2, start=0.3)
    (copy,) = share(results, tmp_path / "copy", video=True)
    levels = [
        each.to_ndarray(format="rgb24").mean() for each in decode(tmp_path / "copy" / copy.name)
    ]
    assert [index for index, level in enumerate(levels) if level > 5] == [*range(6, 20)]
    assert [*pictures_in(copy)] == [*range(6, FRAMES, 2)]


def test_a_damaged_recording_keeps_its_frame_numbers_and_its_flag(tmp_path):
    pictures = [SCREEN.draw(index)[0] for index in range(12)]
    whole = write_clip(
        tmp_path / "a.avi", pictures=pictures, codec="mjpeg", pixel_format="yuvj420p"
    )

    def spoil(position, packet):
        if position == 5:
            packet.update(bytes(packet.size))
        return packet

    results = run(remux(whole, tmp_path / "Testperson.mkv", spoil), tmp_path / "a.jsonl")
    (copy,) = share(results, tmp_path / "copy", video=True)
    assert copy.status == "damaged"
    assert [*pictures_in(copy)] == [index for index in range(12) if index != 5]


@pytest.mark.parametrize("kind", ["dicom", "segments"])
def test_other_kinds_of_recording_become_one_video(tmp_path, kind):
    pictures, source = [frame(index)[0] for index in range(2, 10)], tmp_path / "Testperson"
    if kind == "dicom":
        jpeg_dicom(source, pictures, FrameTime=40)
    else:
        source.mkdir()
        for first in (0, 4):
            write_clip(source / f"Testperson {first}.mp4", pictures=pictures[first : first + 4])
    results = run(source, tmp_path / "a.jsonl", join=kind == "segments")
    (copy,) = share(results, tmp_path / "copy", video=True)
    assert_no_secret(tmp_path / "copy")
    assert [each.max() > 5 for each in pictures_in(copy).values()] == [False] * 2 + [True] * 6


def test_stills(tmp_path):
    (folder := tmp_path / "Testperson").mkdir()
    for index in (0, 5):
        Image.fromarray(frame(index)[0]).save(folder / f"Testperson {index}.png")
    (folder / "Testperson 3.png").write_bytes(b"broken")
    judge(results := run(folder, tmp_path / "a.jsonl"), file="Testperson 5.png")
    (copy,) = share(results, tmp_path / "copy", video=True)
    assert_no_secret(tmp_path / "copy")
    outside, inside = pictures_in(copy).values()
    assert outside.max() < 5
    assert inside[frame(5)[1]].max() < 30 < inside[180, 400, 0]
    assert [each.verdict for each in examine(copy).findings.items] == ["accepted"]


def test_named_live_feeds_in_results_without_a_run_file(study, tmp_path):
    now, lines = datetime(2020, 1, 2, tzinfo=UTC), []
    for result in StoredResults(study / f"{RECORDING}.jsonl"):
        lines += [replace(result, feed=f"testperson{n}", wall_time=now).record() for n in (1, 2)]
    (results := tmp_path / "a.jsonl").write_text("".join(json.dumps(r) + "\n" for r in lines))
    copies = share(results, tmp_path / "copy")
    assert [examine(each).procedure.frames for each in copies] == [FRAMES, FRAMES]
    assert_no_secret(tmp_path / "copy")


def test_overwrite_keeps_the_names_and_a_failure_keeps_the_old_copy(study, tmp_path, monkeypatch):
    out, key = tmp_path / "copy", tmp_path / "copy.key.csv"
    names = [each.name for each in share(study, out)]
    with pytest.raises(UsageError, match="--overwrite"):
        share(study, out)
    key.write_text(key.read_text().replace(",", ";"))  # A spreadsheet saves it like this.
    assert [each.name for each in share(study, out, overwrite=True)] == names
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(masked_video, "_on_black", None)
    with pytest.raises(TypeError):
        share(study, out, video=True, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before


def test_refusals_leave_nothing_behind(study, clip, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "thesis.txt").write_text("precious")
    for out, options, message in [
        (tmp_path / "copy", {"key": tmp_path / "copy" / "key.csv"}, "outside the copy"),
        (tmp_path / "copy", {"key": other / "thesis.txt"}, "no key"),
        (other, {"overwrite": True}, "no copy that share made"),
        (study, {"overwrite": True}, "holds what is to be shared"),
    ]:
        with pytest.raises(UsageError, match=message):
            share(study, out, **options)
    results = run(moved := shutil.copy(clip, other / "a.mp4"), other / "a.jsonl")
    moved.unlink()
    with pytest.raises(SourceError, match="--source"):
        share(results, tmp_path / "copy", video=True)
    assert list(tmp_path.iterdir()) == [other]
    assert (other / "thesis.txt").read_text() == "precious"
