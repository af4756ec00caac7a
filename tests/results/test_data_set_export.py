"""A reviewed study, exported and read back. Its recordings have one frame a second."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest
from click.testing import CliRunner
from PIL import Image
from pycocotools.coco import COCO

from avpdn_stream.cli import main
from avpdn_stream.datasets.opening import open_data_set
from avpdn_stream.render import furniture
from avpdn_stream.results import screening
from avpdn_stream.results.procedure import read_procedure
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.verdicts import Verdict, VerdictsFile, identity, tracks_of
from tests.clips import write_clip
from tests.marker import marker_box, marker_pipeline, screen

# Each has the frames that show the marker, and those on which the model finds it.
RECORDINGS = {
    "Fake Patient/accepted": ([*range(2, 8), *range(12, 16)], None),
    "rejected": (range(3, 9), None),
    "missed": ([*range(0, 4), *range(12, 19)], range(0, 4)),
    "unjudged": (range(1, 7), None),
}


def judge(name, kind, number=None, **fields):
    stored = StoredResults(Path(f"results/{name}.mp4.jsonl"))
    if number is not None:
        seen = read_procedure(stored, "0").sightings[number]
        fields |= {"frame": seen.best_frame, "time_s": seen.best_s}
        fields |= {"start_s": seen.start_s, "end_s": seen.end_s}
        fields["track"] = tracks_of(list(stored))[seen.track_id]
    with VerdictsFile.editing(stored.path) as file:
        about = {"recording": identity(stored, "0"), "reviewer": "Dr Fake"}
        file.verdicts.append(Verdict(kind=kind, **about, **fields))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        # The marker is no tissue, so it would put the scene in doubt and be masked as a graphic.
        patch.setattr(furniture, "insets", lambda view, field, text: text)
        patch.setattr(furniture, "writing", lambda view: np.zeros(view.shape[:2], bool))
        patch.setattr(screening, "chance_of_inside", lambda picture, area: 1.0)
        (root / "videos/Fake Patient").mkdir(parents=True)
        for name, (marked, found) in RECORDINGS.items():

            def as_the_model(result, found=found or marked):
                scene = "outside" if result.frame >= 28 else "inside"
                return replace(result, scene=scene, boxes=result.boxes * (result.frame in found))

            pictures = [screen(n, marked=n in marked) for n in range(30)]
            video = write_clip(root / f"videos/{name}.mp4", pictures=pictures, rate=1)
            out = f"results/{name}.mp4.jsonl"
            marker_pipeline(video, out=out, before_tracking=[as_the_model], hold_s=1.5).run()
        rows = [f"{name}.mp4,complete" for name in RECORDINGS]
        Path("results/summary.csv").write_text("\n".join(["file,status", *rows, "bad.mp4,failed"]))
        for number in (0, 1):
            judge("Fake Patient/accepted", "accepted", number, polyp="one")
        judge("rejected", "rejected", 0)
        judge("missed", "rejected", 0)
        judge("missed", "missed", polyp="two", frame=12, time_s=12, track=[(12, *marker_box(12))])
        yield root


@pytest.fixture
def export(study, tmp_path):
    def run(stored, kind, *flags, status=0):
        out = tmp_path / f"out{len([*tmp_path.iterdir()])}"
        arguments = ["export", stored, "--format", kind, "--out", out, *flags]
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        run.log = done.output
        return out

    return run


def frames_of(out, name):
    """The content of each exported frame of that recording, by its number."""
    fingerprint = StoredResults(Path(f"results/{name}.mp4.jsonl")).sources[0].fingerprint
    table = pandas.read_csv(out / "sequences.csv")
    own = table[table.sequence.str.startswith(f"r{fingerprint[:12]}")]
    return {int(row.frame[-10:-4]): (row.content, row.origin) for row in own.itertuples()}


@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_our_reader_finds_each_box_on_the_marker(export, kind):
    data = open_data_set(export("results", kind, "--pictures"))
    assert "bad.mp4: left out: failed" in export.log
    assert (data.classes, len(data.clips)) == (("polyp",), 4)
    boxed = {"train": set(), "val": set()}
    for clip in data.clips:
        for example in clip.examples():
            pixels = example.still().pixels.astype(int)
            assert pixels.shape[1] < 240  # The text panel is gone.
            for label in example.labels():
                rows, columns = np.nonzero(pixels[..., 2] - pixels[..., 0] > 45)
                blue = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                np.testing.assert_allclose(label.xyxy, blue, atol=3)
                boxed[clip.split].add(clip.name)
    assert (len(boxed["train"]), len(boxed["val"])) == (2, 1)


def test_verdicts_decide_what_a_frame_teaches(export):
    out = export("results", "yolo", "--pictures", "--per-second", 0.5)
    polyp, background = ("polyp", "reviewed"), ("background", "model-labelled")
    accepted = dict.fromkeys([2, 4, 6, 12, 14], polyp) | {26: background}
    assert frames_of(out, "Fake Patient/accepted") == accepted
    hard = dict.fromkeys([3, 5, 7], ("hard negative", "reviewed"))
    assert frames_of(out, "rejected") == hard | dict.fromkeys([0, 9, 14, 19, 24], background)
    assert frames_of(out, "missed") == {0: hard[3], 12: polyp}
    unjudged = dict.fromkeys([1, 3, 5], ("polyp", "model-labelled"))
    assert frames_of(out, "unjudged") == unjudged | dict.fromkeys([17, 22, 27], background)
    tracks = pandas.read_csv(out / "tracks.csv")
    assert len(tracks) == 9
    assert set(tracks.groupby(tracks.image.str[:13]).track_id.nunique()) == {1}  # It was merged.
    for path in out.rglob("*"):
        assert "Fake" not in str(path.relative_to(out))
        assert path.is_dir() or b"Fake" not in path.read_bytes()
    only = pandas.read_csv(
        export("results", "yolo", "--pictures", "--reviewed-only") / "sequences.csv"
    )
    assert set(only.origin) == {"reviewed"}


def test_one_recording_gives_both_splits_and_may_have_moved(export, study):
    video = study / "videos/unjudged.mp4"
    moved = video.rename(study / "moved.mp4")
    try:
        assert not export("results/unjudged.mp4.jsonl", "yolo", "--pictures", status=1).exists()
        out = export("results/unjudged.mp4.jsonl", "yolo", "--pictures", "--source", moved)
    finally:
        moved.rename(video)
    assert sorted(clip.split for clip in open_data_set(out).clips) == ["train", "train", "val"]
    assert "score too well" in export.log


def test_labels_alone_never_call_a_missed_polyp_absent(export):
    coco = COCO(export("results", "coco") / "missed.json")
    assert [image - 1 for image in coco.imgs] == [0, 1, 12, *range(23, 30)]
    (drawn,) = coco.anns.values()
    assert (drawn["image_id"], drawn["origin"], "score" in drawn) == (13, "reviewed", False)


def test_a_batch_as_one_table(export):
    table = pandas.read_csv(export("results", "csv"))
    assert list(table.recording.unique()) == [f"{name}.mp4" for name in RECORDINGS]
    assert table.scene.value_counts().to_dict() == {"inside": 4 * 28, "outside": 4 * 2}
    assert table.verdict.value_counts().to_dict() == {"accepted": 10, "rejected": 10, "unjudged": 6}


def test_cvat_tracks(export):
    out = export("results", "cvat")
    assert not ElementTree.parse(out / "rejected.xml").findall("track")
    (track,) = ElementTree.parse(out / "Fake Patient/accepted.xml").findall("track")
    shown = [(int(box.get("frame")), box.get("outside") == "1") for box in track]
    assert shown == [(n, n in (8, 16)) for n in [*range(2, 9), *range(12, 17)]]
    assert {box.findtext("attribute") for box in track} == {"reviewed"}
    video = shutil.copy("videos/Fake Patient/accepted.mp4", out / "Fake Patient")
    (clip,) = open_data_set(Path(video)).clips
    labels = {int(each.file): each.labels() for each in clip.examples() if each.labels()}
    assert (len(clip.files), list(labels)) == (30, RECORDINGS["Fake Patient/accepted"][0])
    for frame, (label,) in labels.items():
        np.testing.assert_allclose(label.xyxy, marker_box(frame), atol=2.5)


def test_a_polyp_that_the_mask_hides_gives_no_picture(export, monkeypatch):
    monkeypatch.setattr(furniture, "writing", lambda view: view[..., 2] > view[..., 0])
    out = export("results/unjudged.mp4.jsonl", "yolo", "--pictures")
    assert {content for content, _ in frames_of(out, "unjudged").values()} == {"background"}
    assert "6 pictures left out: The mask hides" in export.log


def test_stills(export, tmp_path):
    (tmp_path / "stills").mkdir()
    for n in range(5):
        Image.fromarray(screen(n, marked=n > 0)).save(tmp_path / f"stills/{n}.png")
    marker_pipeline(tmp_path / "stills", out=(results := tmp_path / "stills.jsonl")).run()
    stored = StoredResults(results)
    box = list(stored)[1].boxes[0].xyxy
    about = {"recording": identity(stored, "0"), "reviewer": "Dr Fake", "file": "1.png"}
    with VerdictsFile.editing(results) as file:
        file.verdicts.append(Verdict(kind="rejected", frame=1, track=[(1, *box)], **about))
    table = pandas.read_csv(export(results, "yolo", "--pictures") / "sequences.csv")
    assert list(table.content) == ["background", "hard negative", "polyp", "polyp", "polyp"]
    export(results, "cvat", status=2)


def test_broken_verdicts_stop_the_export(export, study):
    (path := study / "results/unjudged.mp4.verdicts.json").write_text(json.dumps([]))
    try:
        assert not export("results", "yolo", "--pictures", status=1).exists()
    finally:
        path.unlink()
