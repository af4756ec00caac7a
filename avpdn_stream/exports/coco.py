"""A COCO data set whose annotations also carry their scores. It is written as it is read."""

import json
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from avpdn_stream.exports.names import Classes, image_name
from avpdn_stream.results import Result


def write_coco(results: Iterable[Result], classes: Classes, out: Path) -> None:
    ids = count(1)
    with out.open("w") as file, TemporaryFile("w+", dir=out.parent) as annotations:
        file.write('{"info": {"description": "Model-labelled by avpdn-stream"}, "licenses": [],\n')
        file.write('"images": [')
        for position, result in enumerate(results):
            image = {"id": result.frame + 1, "file_name": image_name(result)}
            size = {"width": result.width, "height": result.height}
            file.write("," * (position > 0) + "\n" + json.dumps(image | size))
            for box in result.boxes:
                x1, y1, x2, y2 = box.xyxy
                annotation = {
                    "id": (number := next(ids)),
                    "image_id": image["id"],
                    "category_id": classes[box.label] + 1,
                    "bbox": [x1, y1, round(x2 - x1, 1), round(y2 - y1, 1)],
                    "area": round((x2 - x1) * (y2 - y1), 1),
                    "segmentation": [],
                    "iscrowd": 0,
                    "score": box.score,
                }
                annotations.write("," * (number > 1) + "\n" + json.dumps(annotation))
        file.write('],\n"annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        categories = [{"id": number + 1, "name": label} for label, number in classes.items()]
        file.write(f'],\n"categories": {json.dumps(categories)}}}\n')
