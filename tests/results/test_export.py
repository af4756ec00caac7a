"""Each format, read back by someone else's reader."""

from dataclasses import replace

import globox
import motmetrics
import numpy as np
import onnx
import pandas
import pytest
from PIL import Image
from pycocotools.coco import COCO

from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.engine.quiet_openvino import openvino
from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.storage import load_network, save_network
from avpdn_stream.model.weights import Weights
from avpdn_stream.video.synthetic import sample_pictures
from tests.clips import write_clip
from tests.command import avpdn, records
from tests.marker import marker_pipeline, screen


@pytest.fixture(autouse=True)
def corners(tmp_path, monkeypatch):
    """Those of the boxes in boxes.jsonl, on frames 2 to 7."""
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.mp4", pictures=[screen(i, marked=i >= 2) for i in range(8)])
    marker_pipeline("a.mp4", out="boxes.jsonl").run()
    return np.array([record["boxes"][0]["xyxy"] for record in records("boxes.jsonl")[2:]])


def export(kind, *more, stored="boxes.jsonl"):
    done = avpdn("export", stored, "--format", kind, "--out", "out", *more)
    assert done.returncode == 0, done.stderr
    return "out"


def test_coco(corners):
    coco = COCO(export("coco"))
    assert [image["file_name"] for image in coco.imgs.values()][7] == "frame_000007.png"
    assert [each["image_id"] for each in coco.anns.values()] == [3, 4, 5, 6, 7, 8]
    boxes = np.array([each["bbox"] for each in coco.anns.values()])
    np.testing.assert_allclose(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), corners)
    assert coco.cats == {1: {"id": 1, "name": "polyp"}}
    assert not COCO(export("coco", "--threshold", 0.95, "--overwrite")).anns


def test_yolo(corners, tmp_path):
    files = sorted((tmp_path / export("yolo") / "labels").iterdir())
    frames = [globox.Annotation.from_yolo_v5(file, image_size=(320, 180)) for file in files]
    assert [len(frame.boxes) for frame in frames] == [0] * 2 + [1] * 6
    np.testing.assert_allclose([frame.boxes[0].ltrb for frame in frames[2:]], corners, atol=0.01)
    assert (tmp_path / "out/classes.txt").read_text() == "polyp\n"
    again = avpdn("export", "boxes.jsonl", "--format", "yolo", "--out", "out", "--overwrite")
    assert again.returncode == 2


def test_mot(corners):
    table = motmetrics.io.loadtxt(export("mot"), fmt="mot15-2D")
    assert list(table.index) == [(frame, 1) for frame in range(3, 9)]
    np.testing.assert_allclose(table[["X", "Y"]], corners[:, :2])
    np.testing.assert_allclose(table[["Width", "Height"]], corners[:, 2:] - corners[:, :2])


def test_csv(corners):
    table = pandas.read_csv(export("csv"))
    assert list(table.frame) == list(range(8))
    np.testing.assert_allclose(table[["x1", "y1", "x2", "y2"]].dropna(), corners)


def test_file_names_stay_text(tmp_path):
    (tmp_path / "stills").mkdir()
    Image.fromarray(screen(0)).save("stills/=1+1.png")
    marker_pipeline("stills", out="stills.jsonl").run()
    assert list(pandas.read_csv(export("csv", stored="stills.jsonl")).file) == ["'=1+1.png"]


def test_several_feeds_need_a_choice(tmp_path):
    marker_pipeline("a=a.mp4", "b=a.mp4", out="both.jsonl").run()
    done = avpdn("export", "both.jsonl", "--format", "mot", "--out", "out")
    assert (done.returncode, "give --feed" in done.stderr) == (2, True)
    assert not any(path.name.startswith((".", "out")) for path in tmp_path.iterdir())
    assert len(COCO(export("coco", "--feed", "b", stored="both.jsonl")).imgs) == 8


def test_a_broken_line_is_named_and_a_resaved_file_reads_the_same(tmp_path):
    lines = (tmp_path / "boxes.jsonl").read_text().splitlines()
    (tmp_path / "saved.jsonl").write_text("\r\n".join([*lines, "", ""]), "utf-8-sig")
    assert len(pandas.read_csv(export("csv", stored="saved.jsonl"))) == 8
    (tmp_path / "saved.jsonl").write_text("\n".join([lines[0], lines[1][:30], lines[2]]))
    assert "line 2" in avpdn("export", "saved.jsonl", "--format", "csv", "--out", "new").stderr


def test_an_overwrite_that_fails_keeps_the_old_export(tmp_path):
    old = (tmp_path / export("csv")).read_bytes()
    with open("boxes.jsonl", "a") as file:
        file.write("not a record\n")
    done = avpdn("export", "boxes.jsonl", "--format", "csv", "--out", "out", "--overwrite")
    assert (done.returncode, (tmp_path / "out").read_bytes()) == (1, old)


def test_onnx(shipped, tmp_path):
    """The shipped tensors get a scene head if they have none, so that both outputs are tested."""
    info = replace(shipped.info, architecture=replace(shipped.info.architecture, scene_head=True))
    network = AVPDN(info.architecture, 1)
    network.load_state_dict(load_network(shipped).state_dict(), strict=False)
    save_network(network, info, tmp_path / "weights")
    model = onnx.load(export("onnx", stored="weights"))
    onnx.checker.check_model(model)
    assert [output.name for output in model.graph.output] == ["detections", "scene"]
    assert {entry.key: entry.value for entry in model.metadata_props}["classes"] == '["polyp"]'
    assert b"site-packages" not in (tmp_path / "out").read_bytes()
    core, pictures = openvino.Core(), sample_pictures(info.architecture.input_size)
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    run = core.compile_model(core.read_model(model.SerializeToString()), "CPU", exact)
    wanted = EagerEngine.load(Weights.open(tmp_path / "weights"), "cpu")(pictures)
    for count in (1, 3):
        detections, scene = run(np.stack(pictures[:count])).to_tuple()
        np.testing.assert_allclose(scene, wanted.scene[:count], atol=1e-3)
        for found, right in zip(detections, wanted.detections, strict=False):  # Queries may swap.
            assert np.abs(found[:, None] - right).max(2).min(0).max() < 1e-3
