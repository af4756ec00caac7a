"""YOLO11n and YOLO26n, from their YAML. Ultralytics is AGPL, so only `.peers` has it."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image

from avpdn_stream.video.synthetic import sample_pictures

HOME = Path(sys.prefix)
os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(HOME)}
sys.modules.setdefault("openvino_telemetry", None)  # NNCF and OpenVINO then send nothing

import ultralytics  # noqa: E402
from ultralytics import YOLO  # noqa: E402
from ultralytics.nn.tasks import DetectionModel  # noqa: E402

ultralytics.settings.update(sync=False)  # its analytics


def build(name="yolo11n"):
    model = YOLO(f"{name}.yaml")
    one_class = DetectionModel(f"{name}.yaml", nc=1, verbose=False)
    one_class.args, one_class.task, model.model = model.model.args, "detect", one_class
    return model


def exported(side, name="yolo11n"):
    target = HOME / f"{name}-{side}-{ultralytics.__version__}_openvino_model"
    if not target.exists():
        with tempfile.TemporaryDirectory() as scratch:
            folder, before = Path(scratch), Path.cwd()
            (folder / "images").mkdir()
            for number, pixels in enumerate(sample_pictures(side)):
                Image.fromarray(pixels).save(folder / f"images/{number}.jpg")
            data = folder / "data.yaml"
            data.write_text(f"path: {folder}\ntrain: images\nval: images\nnames: [polyp]\n")
            os.chdir(folder)  # it writes where it stands
            try:
                shutil.move(
                    build(name).export(format="openvino", int8=True, imgsz=side, data=data), target
                )
            finally:
                os.chdir(before)
    return target
