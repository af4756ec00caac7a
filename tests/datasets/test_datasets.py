import pickle
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.datasets.checking import read_labels
from avpdn_stream.datasets.clip import Clip, DataSet
from avpdn_stream.datasets.labels import LabelError, no_polyps
from avpdn_stream.datasets.opening import open_data_set
from avpdn_stream.datasets.splits import hold_back, resplit, select
from avpdn_stream.datasets.text_labels import open_mot
from tests import layouts
from tests.clips import write_clip
from tests.layouts import LAYOUTS, boxes_of, put, put_frame
from tests.marker import marker_box, screen


def examples_of(data, split="all"):
    return [example for clip in select(data, split)[1] for example in clip.examples()]


def read_all(root, *, skip_broken=False):
    examples = examples_of(open_data_set(root))
    return list(read_labels(examples, len(examples), skip_broken=skip_broken))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_labels(layout, tmp_path):
    LAYOUTS[layout](root := tmp_path / "test data")
    put(root / "README.txt", "Read me.")
    put(root / "__MACOSX/images/._1.jpg", "")
    shutil.copytree(root, tmp_path / "copy")
    (tmp_path / "copy").rename(root / "#snapshot")
    (root / "loop").symlink_to(root)
    data = pickle.loads(pickle.dumps(open_data_set(root)))  # as a loader's process gets it
    assert layout.startswith(data.layout)
    for split in ("train", "test"):
        numbers = [n for own, _, n in layouts.frames() if own == split]
        examples = examples_of(data, split)
        assert [int(re.findall(r"\d+", each.file)[-1]) for each in examples] == numbers
        for example, number in zip(examples, numbers, strict=True):
            found = [label.xyxy for label in example.labels()]
            np.testing.assert_allclose(found, boxes_of(number), atol=1e-6)
    by_sequence = layout not in ("Pascal VOC", "YOLO", "COCO", "Kvasir-SEG")
    assert len({clip.group for clip in data.clips}) == (3 if by_sequence else 9)


def test_real_colon_has_its_rates_and_lesions_and_is_read_lazily(tmp_path):
    layouts.real_colon(tmp_path)
    put(tmp_path / "001-002_annotations/001-002_10.xml", "never read")
    first, _, last = open_data_set(tmp_path).clips
    assert (first.fps, last.fps) == (29.97, 50)
    (label,) = next(first.examples()).labels()
    assert (label.name, label.lesion) == ("polyp", "001-001_1")


def test_unpaired_files_are_named_and_left_out(tmp_path, caplog):
    layouts.ldpolypvideo(tmp_path)
    (tmp_path / "Test/Images/3/0019.jpg").unlink()
    (tmp_path / "Test/Annotations/3/0020.txt").unlink()
    assert [each.file for each in examples_of(open_data_set(tmp_path), "test")] == ["0021.jpg"]
    assert "0019.txt" in caplog.text and "0020.jpg" in caplog.text


@pytest.mark.parametrize(
    ("layout", "file", "old", "new", "message"),
    [
        ("YOLO", "labels/test/19.txt", "\n", "\n0 .5 .5 .1", "line 2: expected"),
        ("YOLO", "labels/test/19.txt", "\n", "\n\n0 90 90 9 9", "line 3: coordinates must be"),
        ("YOLO", "labels/test/19.txt", "\n", "\n1 .5 .5 .1 .1", "line 2: there is no class 1"),
        ("YOLO", "labels/test/19.txt", "\n", "\n0 nan .5 .1 .1", "line 2: 'nan' is not"),
        ("LDPolypVideo", "Test/Annotations/3/0019.txt", "1", "2", "line 1: the count is 2"),
        ("LDPolypVideo", "Test/Annotations/3/0021.txt", "0", "1\n9 9 5 5", "line 2: .* no area"),
        (
            "LDPolypVideo",
            "Test/Annotations/3/0021.txt",
            "0",
            "1\n900 9 990 50",
            "line 2: .*outside",
        ),
        ("Pascal VOC", "Annotations/19.xml", "<xmin>", "<xmin>x", "line 4: 'x.*not a number"),
        ("Pascal VOC", "Annotations/19.xml", "</object>", "", "line 5: not XML"),
        ("Pascal VOC", "Annotations/19.xml", "320", "640", "line 2: is for a frame of 640x180"),
        ("COCO", "annotations/instances_test2017.json", '"bbox"', '"b"', "line 23: 'bbox' is miss"),
        ("COCO", "annotations/instances_test2017.json", '_id": 7', '_id": 8', "line 23: its categ"),
        ("COCO", "annotations/instances_test2017.json", "20.jpg", "no.jpg", "line 9: there is no"),
        ("COCO", "annotations/instances_test2017.json", "320,", "320", "line 7: not JSON"),
        ("images and masks", "test.txt", "20", "\n99", "line 3: no image '99'"),
    ],
)
def test_a_broken_label_is_named_with_its_line(layout, file, old, new, message, tmp_path):
    LAYOUTS[layout](tmp_path)
    put(tmp_path / file, (tmp_path / file).read_text().replace(old, new, 1))
    with pytest.raises(LabelError, match=f"{file}, {message}"):
        read_all(tmp_path)


def test_skipping_names_each_broken_label(tmp_path, caplog):
    layouts.yolo(tmp_path)
    for name in ("19", "20"):
        put(tmp_path / f"labels/test/{name}.txt", "oops")
    assert len(read_all(tmp_path, skip_broken=True)) == 7
    assert "19.txt, line 1" in caplog.text and "20.txt, line 1" in caplog.text


@pytest.mark.parametrize(
    ("layout", "spoil", "message"),
    [
        (
            "images and masks",
            lambda r: put(r / "train.txt", "1\n2\n10") and put(r / "test.txt", "3"),
            "sequence 1",
        ),
        ("REAL-Colon", lambda r: put(r / "test.txt", "001-001"), "sequence 001-001"),
        (
            "YOLO",
            lambda r: put(r / "data.yaml", "{train: images, val: images, names: [a]}"),
            "frame",
        ),
        (
            "CVC-VideoClinicDB",
            lambda r: put(r / "sequences.csv", "sequence;patient\n1;a\n2;b\n3;a"),
            "patient a",
        ),
    ],
)
def test_nothing_may_be_in_two_splits(layout, spoil, message, tmp_path):
    LAYOUTS[layout](tmp_path)
    spoil(tmp_path)
    with pytest.raises(AvpdnError, match=f"{message}.* is in both"):
        open_data_set(tmp_path)


@pytest.mark.parametrize(
    ("layout", "spoil", "dropped"),
    [
        ("Pascal VOC", lambda r: put(r / "ImageSets/Main/test.txt", "19\n2"), ["2.jpg"]),
        ("YOLO", lambda r: shutil.copy(r / "images/train/3.jpg", r / "images/test"), ["3.jpg"]),
        (
            "YOLO",
            lambda r: shutil.copy(r / "images/train/2.jpg", r / "images/test/new.jpg"),
            ["2.jpg"],
        ),
        (
            "LDPolypVideo",
            lambda r: [
                shutil.copytree(f, r / "Test" / f.parent.name / "9") for f in r.glob("Tr*/**/2")
            ],
            ["0009.jpg", "0010.jpg", "0011.jpg"],
        ),
    ],
)
def test_training_copies_of_test_pictures_are_dropped(layout, spoil, dropped, tmp_path, caplog):
    LAYOUTS[layout](tmp_path)
    before = [each.file for each in examples_of(open_data_set(tmp_path), "train")]
    spoil(tmp_path)
    after = [each.file for each in examples_of(open_data_set(tmp_path), "train")]
    assert after == [file for file in before if file not in dropped] != before
    assert "(train; also in test)" in caplog.text


def test_unlabelled_pictures_are_polyp_free_only_if_the_user_says_so(tmp_path):
    for number in (1, 2):
        put_frame(tmp_path / f"a/{number}.jpg", number)
    assert len(open_data_set(tmp_path / "a", polyp_free=True).clips) == 2
    for name in ("a", "false_negatives", "positives and negatives"):
        with pytest.raises(AvpdnError, match="give --polyp-free"):
            open_data_set(next(tmp_path.iterdir()).rename(tmp_path / name))
    for name in ("no_polyp", "polypgen-negatives"):
        assert len(open_data_set(next(tmp_path.iterdir()).rename(tmp_path / name)).clips) == 2
    put_frame(tmp_path / "polypgen-negatives/val/seq7/1.jpg", 3)
    assert len(open_data_set(tmp_path / "polypgen-negatives/val/seq7").clips) == 1


def test_yolo_may_lack_a_few_label_files_but_not_most(tmp_path, caplog):
    caplog.set_level("INFO")
    layouts.yolo(tmp_path)
    assert len(examples_of(open_data_set(tmp_path))) == 9
    assert "3 images with no label file taken as polyp-free" in caplog.text
    shutil.rmtree(tmp_path / "labels/test")
    for name in ("1", "2", "10"):
        (tmp_path / f"labels/train/{name}.txt").unlink()
    put(tmp_path / "labels/train/3.txt", "")
    assert [each.file for each in examples_of(open_data_set(tmp_path))] == ["3.jpg", "11.jpg"]
    assert "give --polyp-free" in caplog.text
    assert len(examples_of(open_data_set(tmp_path, polyp_free=True))) == 9


@pytest.mark.parametrize(
    "text",
    [
        "1;1;58,25;44,5;89,5;53,75",
        "frame;id;left;top;width;height\r\n1; 1; 58,25; 44,5; 89,5; 53,75;;\r\n;;;",
        "1\t1\t58,25\t44,5\t89,5\t53,75",
        '1,1,"58,25","44,5","89,5","53,75",1',
        "1, 1, 58,25, 44,5, 89,5, 53,75",
        "1, 1, 58.25, 44.5, 89.5, 53.75",
    ],
)
def test_decimal_commas_read_as_dots_do(text, tmp_path):
    read, frames = open_mot(put(tmp_path / "a.txt", text))
    assert (frames, read("0", (320, 180))[0].xyxy) == (1, (57.25, 43.5, 146.75, 97.25))


def test_decimal_commas_in_other_formats_and_where_they_are_ambiguous(tmp_path):
    put_frame(tmp_path / "images/a.jpg", 1)
    put(tmp_path / "labels/a.txt", "0 0,5 0,5 0,25 0,5")
    assert read_all(tmp_path)[0][1][0].xyxy == (120, 45, 200, 135)
    put(tmp_path / "labels/a.xml", layouts.voc_text(1).replace("</xmin>", ",5</xmin>"))
    assert read_all(tmp_path)[0][1][0].xyxy[0] == marker_box(1)[0] + 0.5
    read, _ = open_mot(put(tmp_path / "a.txt", "1,1,58,25,44,5,89,5,53,75"))
    with pytest.raises(LabelError, match="decimal commas need semicolons"):
        read("0", (320, 180))


def test_yolo_images_are_not_polyp_free_while_some_labels_have_no_images(tmp_path):
    layouts.yolo(tmp_path)
    (tmp_path / "labels/test").rename(tmp_path / "labels/testing")
    with pytest.raises(LabelError, match="testing have no images"):
        open_data_set(tmp_path)


def test_a_wrappers_name_is_no_split_and_a_note_is_no_label(tmp_path):
    layouts.ldpolypvideo(tmp_path / "a/training_data")
    assert len(examples_of(open_data_set(tmp_path / "a"), "test")) == 3
    layouts.masks(tmp_path / "b")
    put(tmp_path / "b/masks/readme.txt", "White is polyp")
    assert open_data_set(tmp_path / "b").layout == "images and masks"


def test_other_pictures_may_have_the_same_name_in_two_splits(tmp_path):
    layouts.yolo(tmp_path)
    put_frame(tmp_path / "images/test/3.jpg", 30)
    assert len(examples_of(open_data_set(tmp_path), "test")) == 4


def test_a_table_of_sequences_survives_a_spreadsheet(tmp_path):
    for number in (1, 2):
        put_frame(tmp_path / f"images/000{number}.jpg", number)
        put(tmp_path / f"masks/000{number}.png", layouts.mask_of(number))
    put(tmp_path / "sequences.csv", "frame;sequence\n1;a\n2.0;a")
    assert [clip.name for clip in open_data_set(tmp_path).clips] == ["a"]
    put(tmp_path / "sequences.csv", "frame;sequence")
    with pytest.raises(LabelError, match="has no rows"):
        open_data_set(tmp_path)


def test_two_splits_may_both_have_a_black_frame(tmp_path):
    layouts.yolo(tmp_path)
    for split in ("train", "test"):
        put(tmp_path / f"images/{split}/black.jpg", np.zeros_like(screen(0)))
    assert len(examples_of(open_data_set(tmp_path), "test")) == 4


def test_yolo_keypoints_are_no_polygon(tmp_path):
    put_frame(tmp_path / "images/a.jpg", 1)
    put(tmp_path / "labels/a.txt", "0 .5 .5 .25 .5 .1 .1 .9 .9")
    put(tmp_path / "data.yaml", "{names: [polyp], kpt_shape: [2, 2]}")
    ((_, (label,)),) = read_all(tmp_path)
    assert label.xyxy == (120, 45, 200, 135)


def test_frames_are_polyp_free_only_if_nothing_looks_like_labels(tmp_path):
    for split, name, number in layouts.frames():
        put_frame(tmp_path / f"negatives/{split}/seq{name}/{number}.jpg", number)
    put(tmp_path / "negatives/license.txt", "CC")
    assert [labels for _, labels in read_all(tmp_path / "negatives")] == [[]] * 9
    put(tmp_path / "negatives/boxes.csv", "1.jpg,1,2,3,4")
    with pytest.raises(AvpdnError, match=r"cannot read .*boxes\.csv"):
        open_data_set(tmp_path / "negatives")
    layouts.yolo(tmp_path / "yolo")
    with pytest.raises(AvpdnError, match="labels seem to be in"):
        open_data_set(tmp_path / "yolo/images/test")


@pytest.mark.parametrize("kind", ["json", "txt"])
def test_a_video_with_boxes(kind, tmp_path):
    video = write_clip(tmp_path / "case.mp4", count=30)
    boxes = list(map(marker_box, range(30)))
    mot = (f"{n},1,{a + 1},{b + 1},{c - a},{d - b},1" for n, (a, b, c, d) in enumerate(boxes, 1))
    content = {"frames": [[box] for box in boxes]} if kind == "json" else "\n".join(mot)
    put(video.with_suffix(f".{kind}"), content)
    for path in (video, tmp_path):
        assert [labels[0].xyxy for _, labels in read_all(path)] == boxes
    frame = np.asarray(examples_of(open_data_set(video))[27].still().pixels, int)
    gaps = [np.abs(frame - screen(number)).mean() for number in (26, 27, 28)]
    assert np.argmin(gaps) == 1
    write_clip(video, count=20)
    with pytest.raises(LabelError, match="labels for 30 frames"):
        open_data_set(video)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 30)), min_size=1, max_size=40))
def test_a_fresh_split_keeps_patients_whole(clips):
    made = [
        Clip(name=str(n), path=None, files=["a"] * size, read=no_polyps, patient=f"p{patient}")
        for n, (size, patient) in enumerate(clips)
    ]
    resplit(DataSet(None, "", made, ()), "7:2:1")
    splits = {(clip.patient, clip.split) for clip in made}
    assert len(splits) == len({clip.patient for clip in made})
    assert "train" in {clip.split for clip in made} <= {"train", "val", "test"}


def view(seed, tint=(1, 0.5, 0.4)):
    coarse = np.random.default_rng(seed).uniform(60, 250, (6, 6, 1)) * tint
    return coarse.repeat(8, 0).repeat(8, 1).astype(np.uint8)


def sides_of_each(root, sequence_of):
    """Yields the true sequences on each side of several cuts."""
    clips = open_data_set(root, polyp_free=True).clips
    for seed in range(10):
        kept, held = ({sequence_of(c.name) for c in side} for side in hold_back(clips, 0.3, seed))
        yield kept, held


@pytest.mark.parametrize("name", ["{}-{}", "case{}_frame_{:03}"])
def test_a_cut_goes_by_sequence_frame_names(name, tmp_path):
    for number in range(20):
        put(tmp_path / f"{name.format(number % 4, number)}.jpg", view(number))
    for kept, held in sides_of_each(tmp_path, lambda name: re.search(r"\d+", name)[0]):
        assert kept and held and kept.isdisjoint(held)


def test_a_cut_keeps_numbered_frames_of_one_video_together(tmp_path):
    tints = [(1, 0.5, 0.4), (1, 0.8, 0.3), (0.6, 0.7, 1), (1, 0.3, 0.7)]
    for number in range(60):
        put(tmp_path / f"{number}.png", view(number, tints[number // 15]))
    for kept, held in sides_of_each(tmp_path, lambda name: int(name) // 15):
        assert kept and held and kept.isdisjoint(held)


def test_a_cut_keeps_a_resized_copy_with_its_still_and_parts_other_stills(tmp_path):
    for number in range(24):
        scale = 1 + number // 12
        picture = view(number % 12, (1, 0.3 + number * 5 % 12 / 20, 0.4))
        put(tmp_path / f"{number}.jpg", picture.repeat(scale, 0).repeat(scale, 1))
    for kept, held in sides_of_each(tmp_path, lambda name: int(name) % 12):
        assert (len(kept), len(held)) == (8, 4) and kept.isdisjoint(held)


def test_of_one_video_the_end_is_held_back(tmp_path, caplog):
    for number in range(10):
        put(tmp_path / f"{number}.png", view(0) + np.uint8(number // 3))
    assert next(sides_of_each(tmp_path, int))[1] == {7, 8, 9}
    assert "seems to be one video" in caplog.text
