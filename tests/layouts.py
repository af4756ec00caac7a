"""The same labelled frames, written in each layout that data sets are published in."""

import json

import numpy as np
from PIL import Image

from tests.marker import HEIGHT, WIDTH, marker_box, screen

# Split, sequence, and each frame's number. The marker is on those that are not a multiple of 3.
SEQUENCES = (("train", "1", (1, 2, 3)), ("train", "2", (9, 10, 11)), ("test", "3", (19, 20, 21)))


def boxes_of(number):
    return [marker_box(number)] if number % 3 else []


def frames():
    return [(split, name, n) for split, name, numbers in SEQUENCES for n in numbers]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path, quality=95)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return path


def put_frame(path, number):
    return put(path, screen(number, marked=bool(boxes_of(number))))


def mask_of(number):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for x1, y1, x2, y2 in boxes_of(number):
        mask[y1:y2, x1:x2] = 255
    mask[0, 0] = 255 * bool(boxes_of(number))  # a speck
    return mask


def voc_text(number, name="polyp", more=""):
    things = "".join(
        f"<object><name>{name}</name>{more}\n<bndbox><xmin>{x1}</xmin><xmax>{x2}</xmax>"
        f"<ymin>{y1}</ymin><ymax>{y2}</ymax></bndbox></object>\n"
        for x1, y1, x2, y2 in boxes_of(number)
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n<filename>wrong.png</filename>{size}\n{things}</annotation>\n"


def write_lists(root, entry):
    for split in ("train", "test"):
        entries = {entry(name, n): None for own, name, n in frames() if own == split}
        put(root / f"{split}.txt", "\n".join(entries))


def ldpolypvideo(root):
    for split, name, n in frames():
        part = root / {"train": "TrainValid/TrainValid", "test": "Test"}[split]
        put_frame(part / f"Images/{name}/{n:04}.jpg", n)
        lines = [str(len(boxes_of(n))), "", *(" ".join(map(str, box)) for box in boxes_of(n))]
        put(part / f"Annotations/{name}/{n:04}.txt", "\r\n".join(lines))


def video_clinicdb(root):
    for _, name, n in frames():
        put_frame(root / f"{name}/{name}-{n}.png", n)
        put(root / f"{name}/{name}-{n}_mask.png", mask_of(n))
    write_lists(root, lambda name, n: name)


def real_colon(root):
    for _, name, n in frames():
        video = f"001-00{name}"
        put_frame(root / f"{video}_frames/{video}_{n}.jpg", n)
        text = voc_text(n, "lesion", f"<unique_id>{video}_1</unique_id>")
        put(root / f"{video}_annotations/{video}_{n}.xml", text)
    put(root / "video_info.csv", "unique_video_name,age,fps\n001-001,60,29.97\n001-003,70,50\n")
    write_lists(root, lambda name, n: f"001-00{name}")


def kumc(root):
    for split, name, n in frames():
        part, name = root / f"{split}2019", name.replace("3", "1")
        put_frame(part / f"Image/{name}/{n}.jpg", n)
        kind = "hyperplastic" if n > 9 else "adenomatous"
        put(part / f"Annotation/{name}/{n}.xml", voc_text(n, kind))


def voc(root):
    for _, _, n in frames():
        put_frame(root / f"JPEGImages/{n}.jpg", n)
        put(root / f"Annotations/{n}.xml", voc_text(n))
    write_lists(root / "ImageSets/Main", lambda name, n: str(n))


def yolo(root):
    for split, _, n in frames():
        put_frame(root / f"images/{split}/{n}.jpg", n)
        for x1, y1, x2, y2 in boxes_of(n):
            middle = f"{(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT}"
            size = f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}"
            put(root / f"labels/{split}/{n}.txt", f"0 {middle} {size}\n")
    put(
        root / "data.yaml", "path: /gone\ntrain: images/train\ntest: images/test\nnames: {0: polyp}"
    )


def coco_content(numbers):
    size = {"width": WIDTH, "height": HEIGHT}
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg", **size} for n in numbers],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 7, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n in numbers
            for x1, y1, x2, y2 in boxes_of(n)
        ],
        "categories": [{"id": 0, "name": "unused"}, {"id": 7, "name": "polyp"}],
    }


def coco(root):
    for split, _, n in frames():
        put_frame(root / f"{split}2017/{n}.jpg", n)
    for split in ("train", "test"):
        numbers = [n for own, _, n in frames() if own == split]
        put(root / f"annotations/instances_{split}2017.json", coco_content(numbers))


def masks(root):
    for _, _, n in frames():
        put_frame(root / f"images/{n}.png", n)
        put(root / f"masks/{n}.jpg", mask_of(n))
    rows = "".join(f"{n},{name}\n" for _, name, n in frames())
    put(root / "sequences.csv", f"frame,sequence\n{rows}")
    write_lists(root, lambda name, n: str(n))


def kvasir_json(root):
    edges, labels = ("xmin", "ymin", "xmax", "ymax"), {}
    for _, _, n in frames():
        put_frame(root / f"images/{n}.jpg", n)
        boxes = [dict(zip(edges, box, strict=True)) for box in [*boxes_of(n), (5, 5, 6, 6)]]
        labels[str(n)] = {"width": WIDTH, "height": HEIGHT, "bbox": boxes}
    put(root / "kavsir_bboxes.json", labels)
    write_lists(root, lambda name, n: f"{n}.jpg")


LAYOUTS = {
    "LDPolypVideo": ldpolypvideo,
    "CVC-VideoClinicDB": video_clinicdb,
    "REAL-Colon": real_colon,
    "Pascal VOC": voc,
    "Pascal VOC as KUMC has it": kumc,
    "YOLO": yolo,
    "COCO": coco,
    "images and masks": masks,
    "Kvasir-SEG": kvasir_json,
}
