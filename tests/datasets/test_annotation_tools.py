"""Labels from CVAT and LabelMe, and flat folders of SEQUENCE-FRAME pictures."""

import pickle

import numpy as np
import pytest

from avpdn_stream.datasets.labels import LabelError
from avpdn_stream.datasets.opening import open_data_set
from tests.clips import write_clip
from tests.layouts import mask_of, put, put_frame
from tests.marker import HEIGHT, WIDTH


def read(path, **options):
    data = pickle.loads(pickle.dumps(open_data_set(path, **options)))
    return {each.file: each.labels() for clip in data.clips for each in clip.examples()}


def boxes(labels):
    return [tuple(round(value, 2) for value in label.xyxy) for label in labels]


def cvat(body, meta=""):
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>'
    return f"{head}<meta>{meta}</meta>\n{body}\n</annotations>"


def image(name, shapes="", more=""):
    return f'<image id="0" name="{name}" width="{WIDTH}" height="{HEIGHT}" {more}>{shapes}</image>'


def box(left, more='label="polyp"'):
    return f'<box {more} xtl="{left}" ytl="20.00" xbr="{left + 40}" ybr="40.00"/>'


@pytest.mark.parametrize(
    ("shapes", "wanted"),
    [
        ("", []),
        ('<tag label="normal"/>', []),
        (box(10) + '<points label="polyp" points="1,2"/>', [(10, 20, 50, 40)]),
        (box(10, 'label="polyp" rotation="90.00"'), [(20, 10, 40, 50)]),
        ('<polygon label="polyp" points="5,9;30.5,2;11,40"/>', [(5, 2, 30.5, 40)]),
        ('<ellipse label="a" cx="50" cy="50" rx="20" ry="9" rotation="90"/>', [(41, 30, 59, 70)]),
        ('<mask label="a" rle="0, 12" left="7" top="8" width="4" height="3"/>', [(7, 8, 11, 11)]),
    ],
)
def test_cvat_shapes_become_boxes(shapes, wanted, tmp_path):
    put_frame(tmp_path / "images/a.jpg", 1)
    xml = put(tmp_path / "annotations.xml", cvat(image("a.jpg", shapes)))
    assert boxes(read(tmp_path)["a.jpg"]) == boxes(read(xml)["a.jpg"]) == wanted


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (image("a.jpg", '<points label="polyp" points="1,2"/>'), "<points> gives polyp no box"),
        (image("a.jpg", '<tag label="Polyp"/>'), "<tag> gives Polyp no box"),
        (image("a.jpg", box(10).replace("xbr", "x")), "'xbr' is missing"),
        (image("a.jpg").replace(str(WIDTH), "640"), "is for a frame of 640x180"),
        (image("b.jpg"), "there is no image b.jpg"),
    ],
)
def test_a_broken_cvat_label_is_named_with_its_line(body, message, tmp_path):
    put_frame(tmp_path / "images/a.jpg", 1)
    put(tmp_path / "annotations.xml", cvat(body))
    with pytest.raises(LabelError, match=f"annotations.xml, line 4: {message}"):
        read(tmp_path)


def test_a_cvat_project_has_its_subsets(tmp_path):
    body = ""
    for number, subset in ((1, "Train"), (2, "Validation")):
        put_frame(tmp_path / f"images/{subset}/a.jpg", number)
        body += image("a.jpg", box(10 * number), f'subset="{subset}"')
    put(tmp_path / "annotations.xml", cvat(body))
    clips = open_data_set(tmp_path).clips
    lefts = {clip.split: next(clip.examples()).labels()[0].xyxy[0] for clip in clips}
    assert lefts == {"train": 10, "val": 20}


def tracks(meta=""):
    keyframes = ((2, 10, 0), (6, 50, 0), (8, 50, 1))
    moving = "".join(box(x, f'frame="{n}" outside="{out}"') for n, x, out in keyframes)
    size = f"<original_size><width>{WIDTH}</width><height>{HEIGHT}</height></original_size>"
    task = f"<task><mode>interpolation</mode>{meta}{size}</task><source>case.mp4</source>"
    return cvat(f'<track id="3" label="adenoma">{moving}</track>', task)


@pytest.mark.parametrize("name", ["case.xml", "annotations.xml"])
def test_cvat_tracks_beside_their_video(name, tmp_path):
    video, xml = write_clip(tmp_path / "case.mp4", count=10), put(tmp_path / name, tracks())
    for path in (video, xml, tmp_path):
        found = read(path)
        lefts = [[label.xyxy[0] for label in labels] for labels in found.values()]
        assert lefts == [[], [], [10], [20], [30], [40], [50], [50], [], []]
        assert found["4"][0][1:3] == ("adenoma", "3")
    write_clip(video, count=5)
    with pytest.raises(LabelError, match="labels up to frame 7, but there are 5"):
        open_data_set(video)


def test_frames_that_cvat_never_showed_are_not_polyp_free(tmp_path):
    part = "<start_frame>2</start_frame><stop_frame>10</stop_frame>"
    xml = tracks(f"{part}<frame_filter>step=2</frame_filter>")
    put(tmp_path / "a/case.xml", xml)
    assert [*read(write_clip(tmp_path / "a/case.mp4", count=12))] == ["2", "4", "6", "8", "10"]
    put(tmp_path / "b/annotations.xml", xml)
    for number in (2, 4, 6, 8):  # CVAT exports no picture of a frame that was deleted.
        put_frame(tmp_path / f"b/images/frame_{number:06}.PNG", number)
    assert [len(labels) for labels in read(tmp_path / "b").values()] == [1, 1, 1, 0]
    (clip,) = open_data_set(tmp_path / "b").clips
    assert (clip.name, clip.fps) == ("case", 12.5)


def labelme(*shapes):
    keys = ("label", "shape_type", "points", "group_id")
    listed = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return {"flags": {}, "shapes": listed, "imageWidth": WIDTH, "imageHeight": HEIGHT}


def test_labelme(tmp_path, caplog):
    for number in (1, 2, 3):
        put_frame(tmp_path / f"{number}.jpg", number)
    put(tmp_path / "2.json", labelme())
    shapes = [
        ("polyp", "rectangle", [[60, 50], [10, 20]]),
        ("polyp", "circle", [[100, 100], [103, 104]]),
        ("polyp", "polygon", [[200, 10], [210, 10], [205, 30]], 0),
        ("polyp", "polygon", [[220, 40], [230, 40], [225, 60]], 0),
        ("__ignore__", "rectangle", [[1, 1], [9, 9]]),
        ("width", "line", [[10, 20], [60, 20]]),
    ]
    put(tmp_path / "1.json", labelme(*shapes))
    found = read(tmp_path)
    assert open_data_set(tmp_path).layout == "LabelMe"
    wanted = [(10, 20, 60, 50), (95, 95, 105, 105), (200, 10, 230, 60), (1, 1, 9, 9)]
    assert {file: boxes(labels) for file, labels in found.items()} == {"1.jpg": wanted, "2.jpg": []}
    assert [label.ignored for label in found["1.jpg"]] == [False, False, False, True]
    assert "give --polyp-free" in caplog.text and read(tmp_path, polyp_free=True)["3.jpg"] == []
    put(tmp_path / "2.json", labelme(("polyp", "point", [[5, 5]])))
    with pytest.raises(LabelError, match=r"2.json, line 3: a point, line or flag gives polyp no"):
        read(tmp_path)


@pytest.mark.parametrize("mask", ["masks/{}.png", "masks/{}_mask.png", "images/{}_mask.png"])
def test_a_flat_folder_of_sequence_frame_names_is_its_videos(mask, tmp_path):
    root, tiny = tmp_path / "CVC-VideoClinicDBtrain_valid", np.s_[::10, ::10]
    for name in (f"{sequence}-{frame}" for sequence in (2, 11) for frame in range(25)):
        put(root / f"images/{name}.png", mask_of(1)[tiny])
        put(root / mask.format(name), mask_of(1)[tiny])
    clips = open_data_set(tmp_path).clips
    found = [(clip.name, clip.split, clip.fps, clip.files[10]) for clip in clips]
    assert found == [("2", "train", 25, "2-10.png"), ("11", "train", 25, "11-10.png")]


def test_names_that_straddle_published_splits_give_a_warning(tmp_path, caplog):
    for number, name in enumerate(("case1_001", "case1_007", "case2_001", "case2_004")):
        put_frame(tmp_path / f"images/{name}.png", number)
        put(tmp_path / f"masks/{name}.png", mask_of(number))
    put(tmp_path / "train.txt", "case1_001\ncase1_007\ncase2_001")
    put(tmp_path / "val.txt", "case2_004")
    found = [(clip.name, clip.split, clip.timed) for clip in open_data_set(tmp_path).clips]
    assert found == [("case1", "train", False), ("case2", "train", False), ("case2", "val", False)]
    assert "two splits share 1 sequence, such as case2" in caplog.text
