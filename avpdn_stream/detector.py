"""A loaded model, and the one way from pixels to boxes."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from avpdn_stream.core.boxes import Box, postprocess
from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.installation import find_weights
from avpdn_stream.core.picture import AnyPixels, Picture
from avpdn_stream.core.records import Result
from avpdn_stream.engine.base import Engine
from avpdn_stream.engine.choice import choose_engine
from avpdn_stream.model.weights import ModelInfo, Weights
from avpdn_stream.settings import MODEL_SETTINGS, ModelSettings, Settings
from avpdn_stream.stream.stages.scene import SceneFilter
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.roi import AreaChooser

if TYPE_CHECKING:
    from torch import Tensor

type AnyImage = AnyPixels | Image.Image


def prepare(results: Sequence[Result], side: int) -> None:
    """Crops each frame to its picture area, and resizes that to the model's input."""
    for result in results:
        result.model_input = result.picture.crop_and_resize(result.roi, side, side)


def detect(results: Sequence[Result], engine: Engine, info: ModelInfo, threshold: float) -> None:
    """Fills in the boxes and the scene scores of prepared frames."""
    outputs = engine([each.model_input for each in results if each.model_input is not None])
    if not all(output is None or np.isfinite(output).all() for output in outputs):
        raise AvpdnError("the model gave NaN or infinity, so its results cannot be trusted")
    found = postprocess(outputs.detections, [each.roi for each in results], info.classes, threshold)
    scenes = [None] * len(results) if outputs.scene is None else outputs.scene.tolist()
    for result, boxes, scene_scores in zip(results, found, scenes, strict=True):
        result.boxes, result.scene_scores = boxes, scene_scores


def examine_stills(
    pictures: Iterable[Picture],
    engine: Engine,
    info: ModelInfo,
    threshold: float,
    roi: str = "auto",
) -> Iterable[Result]:
    """Takes independent pictures through the same steps as a run, without its threads."""
    areas, scene_filter = AreaChooser(roi, stills=True), SceneFilter()
    for batch in batched(enumerate(pictures), engine.batch_size):
        results = [Result.of(picture, number) for number, picture in batch]
        for result, (_, picture) in zip(results, batch, strict=True):
            result.roi = areas.area_of(picture)
        prepare(results, info.architecture.input_size)
        detect(results, engine, info, threshold)
        yield from map(scene_filter, results)


class Detector:
    """A loaded model. Of a run's `Settings`, it also uses `threshold` and `roi`.

    Loading takes a second or more, so keep one. Several threads may share it.
    """

    def __init__(self, settings: ModelSettings | None = None) -> None:
        if not isinstance(settings, Settings):
            settings = Settings(**asdict(settings)) if settings else Settings()
        self.settings = settings
        self.weights = Weights.open(find_weights(settings.weights))
        self.engine, self.fallbacks = choose_engine(
            self.weights,
            device=settings.device,
            engine=settings.engine,
            precision=settings.precision,
        )
        info = self.weights.info
        self.classes, self.input_size = info.classes, info.architecture.input_size
        self.threshold = info.threshold if settings.threshold is None else settings.threshold

    def adopt(self, settings: Settings) -> Settings:
        """A run's settings with this model's in them. Those that contradict it are refused."""
        engine, own = self.engine, {name: getattr(self.settings, name) for name in MODEL_SETTINGS}
        actual = {"device": engine.device, "engine": engine.name, "precision": engine.precision}
        for name, value in actual.items():
            general = value.removesuffix("-no-triton").partition(":")[0]
            if (wanted := getattr(settings, name)) not in ("auto", own[name], value, general):
                raise UsageError(f"settings ask for {name} {wanted}, but the detector has {value}")
        if settings.weights not in (None, own["weights"]):
            wanted = Weights.open(find_weights(settings.weights))
            if wanted.sha256 != self.weights.sha256:
                raise UsageError(
                    f"settings ask for weights {wanted.path}, "
                    f"but the detector has {self.weights.path}"
                )
        threshold = self.settings.threshold if settings.threshold is None else settings.threshold
        return replace(settings, **own, threshold=threshold)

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
        """The boxes in one RGB image: uint8, as [height, width, 3] or [3, height, width]."""
        return self.examine(image).boxes

    def detect_many(self, images: "Iterable[AnyImage] | Tensor") -> list[list[Box]]:
        """The boxes in each of several independent images, whose sizes may differ."""
        return [result.boxes for result in self.examine_many(images)]

    def examine(self, image: AnyImage) -> Result:
        """Like `detect`, but with the scene and the picture area too."""
        (result,) = self.examine_many([image])
        return result

    def examine_many(self, images: "Iterable[AnyImage] | Tensor") -> Iterable[Result]:
        pictures, roi = map(as_picture, images), str(self.settings.roi)
        return examine_stills(pictures, self.engine, self.weights.info, self.threshold, roi)


def as_picture(image: AnyImage) -> Picture:
    if isinstance(image, Image.Image):
        return Still(np.asarray(image.convert("RGB")))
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
        return Still(np.asarray(image))
    from avpdn_stream.video.pictures.tensor import picture_of_rgb

    return picture_of_rgb(image)
