"""Boxes in JSON: COCO, Kvasir-SEG's, and a list for each frame of a video."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from avpdn_stream.datasets.formats.json_file import JsonFile
from avpdn_stream.datasets.labels import SPECK, Label, Size, check_size, corners, numbers


class CocoImage(NamedTuple):
    position: int  # in the file's list
    file_name: str
    video: str | None


class Coco:
    def __init__(self, file: JsonFile) -> None:
        self.file, content = file, file.content
        self.names: dict[Any, str] = {}
        self.images: dict[Any, CocoImage] = {}
        self._annotations: dict[int, list[int]] = defaultdict(list)
        for key in ("categories", "images", "annotations"):
            with file.reading(key):
                if not isinstance(content[key], list):
                    raise ValueError(f"{key} must be a list")
        for position, category in enumerate(content["categories"]):
            with file.reading("categories", position):
                self.names[category["id"]] = str(category["name"] or category["id"]).strip()
        for position, image in enumerate(content["images"]):
            with file.reading("images", position):
                if image["id"] in self.images:
                    raise ValueError(f"two images have the id {image['id']!r}")
                video = None if image.get("video_id") is None else f"video {image['video_id']}"
                name = image["file_name"].replace("\\", "/")
                self.images[image["id"]] = CocoImage(position, name, video)
        self.used: set[str] = set()
        for position, annotation in enumerate(content["annotations"]):
            with file.reading("annotations", position):
                for key, known in (("image_id", self.images), ("category_id", self.names)):
                    if annotation[key] not in known:
                        raise ValueError(f"its {key}, {annotation[key]!r}, is not in this file")
                self._annotations[self.images[annotation["image_id"]].position].append(position)
                self.used.add(self.names[annotation["category_id"]])

    @cached_property
    def _all_crowds(self) -> bool:
        """CVAT marks every mask that was drawn with a brush so."""
        return all(map(_is_crowd, self.file.content["annotations"]))

    @staticmethod
    def fits(content: Any) -> bool:
        return isinstance(content, dict) and {"images", "annotations"} <= content.keys()

    def read(self, positions: dict[str, int], file: str, size: Size) -> list[Label]:
        content, labels = self.file.content, []
        with self.file.reading("images", positions[file]):
            image = content["images"][positions[file]]
            check_size(image.get("width"), image.get("height"), size)
        for position in self._annotations.get(positions[file], ()):
            with self.file.reading("annotations", position):
                annotation = content["annotations"][position]
                x, y, width, height = numbers(annotation["bbox"], 4)
                track = annotation.get("track_id", annotation.get("instance_id"))
                labels.append(
                    Label(
                        corners([x, y, x + width, y + height], size),
                        self.names[annotation["category_id"]],
                        None if track is None else str(track),
                        _is_crowd(annotation) and not self._all_crowds,
                    )
                )
        return labels


def _is_crowd(annotation: dict[str, Any]) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def fits_kvasir(content: Any) -> bool:
    first = next(iter(content.values()), None) if isinstance(content, dict) else None
    return isinstance(first, dict) and "bbox" in first


def read_kvasir(labels: JsonFile, file: str, size: Size) -> list[Label]:
    """Its boxes were made from the masks, specks and all."""
    key = file.rpartition(".")[0]
    with labels.reading(key):
        entry, found = labels.content[key], []
        check_size(entry.get("width"), entry.get("height"), size)
        for box in entry["bbox"]:
            x1, y1, x2, y2 = numbers([box[edge] for edge in ("xmin", "ymin", "xmax", "ymax")])
            if not (x1 <= x2 and (x2 - x1) * (y2 - y1) <= SPECK * size[0] * size[1] and y1 <= y2):
                found.append(Label(corners([x1, y1, x2, y2], size)))
        return found


def fits_frames(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("frames"), list)


def read_frames(labels: JsonFile, file: str, size: Size) -> list[Label]:
    with labels.reading("width"):
        check_size(labels.content.get("width"), labels.content.get("height"), size)
    with labels.reading("frames", int(file)):
        try:
            return [Label(corners(box, size)) for box in labels.content["frames"][int(file)]]
        except (TypeError, ValueError) as error:
            raise ValueError(f"frame {file}: {error}") from error
