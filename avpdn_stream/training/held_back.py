"""Scores a network on the part of `train` that it never learns from."""

import math

import numpy as np
import torch
from PIL.Image import Image

from avpdn_stream.datasets.clip import Example
from avpdn_stream.datasets.labels import Label
from avpdn_stream.detections import read_boxes
from avpdn_stream.evaluation.frame_metrics import FrameMetrics
from avpdn_stream.evaluation.matching import Matcher
from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.step import Step
from avpdn_stream.model.weights import ModelInfo
from avpdn_stream.training.scene import load_picture
from avpdn_stream.video.geometry import Rect

FALSE_FRAMES = 0.05  # the most polyp-free frames that the default threshold may put a box on


def as_batch(image: Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image))[None]


@torch.inference_mode()
def score_held_back(network: AVPDN, info: ModelInfo, examples: list[Example]) -> FrameMetrics:
    side, device = info.architecture.input_size, next(network.parameters()).device
    step, matcher = Step(network, info).to(device).eval(), Matcher(info.classes)
    for example in examples:
        image, polyps = load_picture(example, side)
        named = [(p.box, p.name if len(info.classes) > 1 else info.classes[0]) for p in polyps]
        output = step(as_batch(image).to(device))[0].cpu().numpy()
        boxes = read_boxes(output, Rect(0, 0, side, side), info.classes, 0.0)
        matcher.add(example.clip.group, [Label(box, name) for box, name in named if box], boxes)
    return FrameMetrics(matcher.finish())


def choose_threshold(metrics: FrameMetrics) -> float:
    """The best F1 among thresholds that leave polyp-free frames nearly clear.

    F1 is flat near its peak, and a miss is the worse mistake: so the lowest within 0.01 of it.
    """
    thresholds = np.arange(1, 100) / 100
    points = [metrics.at(threshold) for threshold in thresholds]
    f1 = np.nan_to_num([point["f1"] for point in points])
    false = np.nan_to_num([point["polyp_free_with_box"] for point in points])
    # Few frames flatter a threshold, so count one more that fails (as conformal prediction does).
    free = int(metrics.matches.polyp_free.sum())
    false = (false * free + 1) / (free + 1)
    f1[false > max(FALSE_FRAMES, false.min())] = -math.inf
    return float(thresholds[f1 >= f1.max() - 0.01][0])
