"""A loaded model, and detection on pictures that the caller already has."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from PIL import Image

from avpdn_stream.detections import Box, read_boxes
from avpdn_stream.engine.choice import choose_engine
from avpdn_stream.errors import UsageError
from avpdn_stream.model.weights import Weights
from avpdn_stream.resources import DEFAULT_WEIGHTS
from avpdn_stream.settings import Settings
from avpdn_stream.video.area_choice import AreaChooser
from avpdn_stream.video.picture import AnyPixels, Picture
from avpdn_stream.video.stills import Still

if TYPE_CHECKING:
    from torch import Tensor

AnyImage: TypeAlias = "AnyPixels | Image.Image"


def weights_path(settings: Settings) -> Path:
    return Path(settings.weights or DEFAULT_WEIGHTS).expanduser()


class Detector:
    """Uses the settings `weights`, `device`, `engine`, `precision`, `threshold` and `roi`.

    Loading takes a second or more, so keep one. Several threads may share it.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings = settings or Settings()
        self.weights = Weights.open(weights_path(settings))
        self.engine, self.fallbacks = choose_engine(
            self.weights,
            device=settings.device,
            engine=settings.engine,
            precision=settings.precision,
        )
        info = self.weights.info
        self.classes, self.input_size = info.classes, info.architecture.input_size
        self.threshold = info.threshold if settings.threshold is None else settings.threshold

    def with_thresholds(self, settings: Settings) -> Settings:
        """Those settings, with this detector's thresholds where they leave them open."""
        return replace(
            settings,
            threshold=self.threshold if settings.threshold is None else settings.threshold,
            alert_threshold=settings.alert_threshold or max(0.01, self.weights.info.threshold),
        )

    def describe(self) -> str:
        why = "".join(f"; not using {reason}" for reason in self.fallbacks)
        return f"engine {self.engine.name} ({self.engine.precision} on {self.engine.device}){why}"

    def detect(self, image: AnyImage) -> list[Box]:
        """Boxes in one RGB image: uint8, as [height, width, 3] or [3, height, width]."""
        return self.detect_many([image])[0]

    def detect_many(self, images: "Iterable[AnyImage] | Tensor") -> list[list[Box]]:
        """Boxes in each of several independent images, whose sizes may differ."""
        chooser, side = AreaChooser(str(self.settings.roi), stills=True), self.input_size
        pictures, found = map(_as_picture, images), []
        while batch := [(p, chooser.area_of(p)) for p in islice(pictures, self.engine.batch_size)]:
            outputs = self.engine([picture.stretch(area, side, side) for picture, area in batch])
            for output, (_, area) in zip(outputs, batch, strict=True):
                found.append(read_boxes(output, area, self.classes, self.threshold))
        return found


def _as_picture(image: AnyImage) -> Picture:
    if isinstance(image, Image.Image):
        return Still(image.convert("RGB"))
    is_tensor = "torch" in sys.modules and isinstance(image, sys.modules["torch"].Tensor)
    if not (is_tensor or isinstance(image, np.ndarray)):
        raise UsageError(f"an image must be an array, a tensor or a PIL image, not {type(image)}")
    shape = tuple(image.shape)
    if (
        not str(image.dtype).endswith("uint8")
        or len(shape) != 3
        or 3 not in shape[::2]
        or 0 in shape
    ):
        raise UsageError(
            "an image must be uint8 RGB, as [height, width, 3] or [3, height, width], "
            f"not {image.dtype} {list(shape)}"
        )
    if shape[2] != 3:
        image = image.swapaxes(0, 1).swapaxes(1, 2)
    if isinstance(image, np.ndarray) or not image.is_cuda:
        return Still.of(np.asarray(image))
    from avpdn_stream.video.tensor_picture import picture_of_rgb

    return picture_of_rgb(image)
