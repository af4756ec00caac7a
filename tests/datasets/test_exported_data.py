"""Data sets as annotation tools export them, and as labs rearrange them."""

import os
from pathlib import Path

import numpy as np
import pytest

from avpdn_stream.datasets.labels import LabelError
from avpdn_stream.datasets.opening import open_data_set
from tests import layouts
from tests.layouts import coco_content, mask_of, put, put_frame

SPLITS = {"train": (1, 2, 4), "valid": (5, 7)}


def examples(path):
    return [example for clip in open_data_set(path).clips for example in clip.examples()]


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("images/default/{n}.jpg", None),
        ("{split}/data/{n}.jpg", "{split}/labels.json"),
        ("Polyps-1/{split}/{n}.jpg", "Polyps-1/{split}/_annotations.coco.json"),
    ],
)
def test_a_tools_own_folder_is_no_sequence(image, labels, tmp_path):
    for split, numbers in SPLITS.items():
        for n in numbers:
            put_frame(tmp_path / image.format(split=split, n=n), n)
        if labels:
            put(tmp_path / labels.format(split=split), coco_content(numbers))
    if not labels:
        put(tmp_path / "annotations/instances_default.json", coco_content([1, 2, 4, 5, 7]))
    assert [example.clip.lone for example in examples(tmp_path)] == [True] * 5


def test_roboflows_masks_and_a_folder_of_negatives_are_stills(tmp_path, caplog):
    for split, numbers in SPLITS.items():
        for position, n in enumerate(numbers):
            put_frame(tmp_path / f"{split}/p{position}_jpg.rf.{n}.jpg", n)
            put(tmp_path / f"{split}/p{position}_jpg.rf.{n}_mask.png", mask_of(n) // 255)
            put_frame(tmp_path / f"{split}/negative/{n}.jpg", 3 * n)
    found = examples(tmp_path)
    assert [example.clip.lone for example in found] == [True] * 10
    assert sum(len(example.labels()) for example in found) == 5
    assert "share 2 Roboflow names" in caplog.text


@pytest.mark.parametrize(("crowds", "ignored"), [(1, [True, False]), (2, [False, False])])
def test_crowds_count_if_there_is_nothing_else(crowds, ignored, tmp_path):
    content = coco_content([1, 2])
    for annotation in content["annotations"][:crowds]:
        annotation["iscrowd"] = 1
    for n in (1, 2):
        put_frame(tmp_path / f"{n}.jpg", n)
    put(tmp_path / "labels.json", content)
    assert [example.labels()[0].ignored for example in examples(tmp_path)] == ignored


def test_a_listed_image_without_labels_is_left_out(tmp_path):
    layouts.masks(tmp_path)
    (tmp_path / "masks/3.jpg").unlink()
    assert [each.clip.split for each in examples(tmp_path)] == ["train"] * 5 + ["test"] * 3


def test_a_yaml_may_lie_outside_its_data_set(tmp_path):
    layouts.yolo(tmp_path / "sets/a")
    text = "{path: ../sets/a, train: images/train, val: images/test, names: [lesion]}"
    data = open_data_set(put(tmp_path / "project/a.yaml", text))
    assert data.classes == ("lesion",)
    assert sorted(clip.split for clip in data.clips) == ["train"] * 6 + ["val"] * 3


def test_a_yaml_may_lie_among_the_labels(tmp_path):
    layouts.yolo(tmp_path)
    (tmp_path / "data.yaml").unlink()
    assert len(examples(put(tmp_path / "labels/data.yaml", "{names: [polyp]}"))) == 9


def test_a_copy_is_found_among_files_that_differ_only_at_their_ends(tmp_path):
    for name, level in (("train/a", 50), ("train/b", 200), ("val/c", 200), ("test/d", 90)):
        pixels = np.zeros((100, 100, 3), np.uint8)
        pixels[0] = level
        put(tmp_path / f"{name}.bmp", pixels)
    kept = [clip.name for clip in open_data_set(tmp_path, polyp_free=True).clips]
    assert sorted(kept) == ["a", "c", "d"]


def test_a_table_may_name_frames_by_their_paths(tmp_path):
    for kind, n in (("flat", 1), ("stalked", 2)):
        put_frame(tmp_path / f"images/{kind}/1.jpg", n)
        put(tmp_path / f"masks/{kind}/1.png", mask_of(n))
    put(tmp_path / "sequences.csv", "frame,sequence\nimages/flat/1.jpg,a\nstalked\\1.jpg,b")
    assert [example.clip.name for example in examples(tmp_path)] == ["a", "b"]
    put(tmp_path / "sequences.csv", "frame,sequence\nother.jpg,a")
    with pytest.raises(LabelError, match="names none of the frames"):
        open_data_set(tmp_path)


def test_a_tiny_polyp_alone_on_its_mask_is_no_speck(tmp_path):
    mask = np.zeros((1080, 1920), np.uint8)
    mask[500:515, 900:915] = mask[9:13, 9:13] = 255
    put(tmp_path / "images/1.jpg", np.full((1080, 1920, 3), 120, np.uint8))
    put(tmp_path / "masks/1.png", mask)
    assert [label.xyxy for label in examples(tmp_path)[0].labels()] == [(900, 500, 915, 515)]


def test_a_link_to_the_working_folder_is_followed(tmp_path, monkeypatch):
    put_frame(tmp_path / "site/1.jpg", 3)
    (tmp_path / "pool").mkdir()
    os.symlink(tmp_path / "site", tmp_path / "pool/a")
    monkeypatch.chdir(tmp_path / "site")
    assert len(open_data_set(Path("../pool"), polyp_free=True).clips) == 1
