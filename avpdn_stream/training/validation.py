"""Scores a network on the part of `train` that it never learns from."""

import logging
import math
from pathlib import Path

import numpy as np
import torch

from avpdn_stream.core.devices import usable_cores
from avpdn_stream.datasets.clip import Example
from avpdn_stream.detector import examine_stills
from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.evaluation.frame_metrics import FrameMetrics
from avpdn_stream.evaluation.matching import Matcher
from avpdn_stream.model.fusing import fuse
from avpdn_stream.model.int8 import calibrated, quantise
from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.step import Step
from avpdn_stream.model.storage import load_network, save_network
from avpdn_stream.model.weights import ModelInfo, Weights
from avpdn_stream.training.augment.sample import load_picture

FALSE_FRAMES = 0.05  # the most polyp-free frames that the default threshold may put a box on


def validate(network: AVPDN, info: ModelInfo, examples: list[Example]) -> FrameMetrics:
    engine = EagerEngine(Step(network, info), str(next(network.parameters()).device))
    results = examine_stills((example.still() for example in examples), engine, info, 0.0)
    matcher = Matcher(info.classes)
    for example, result in zip(examples, results, strict=True):
        labels = example.labels((result.width, result.height))
        if len(info.classes) == 1:
            labels = [label._replace(name=info.classes[0]) for label in labels]
        matcher.add(example.clip.group, labels, result.boxes)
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


MAX_AP50_COST = 0.01
MEASURED, SCORED = 64, 200  # pictures, about

log = logging.getLogger(__name__)


def calibrate(path: Path, held: list[Example]) -> None:
    torch.set_num_threads(usable_cores())  # torchrun leaves one
    weights = Weights.open(path)
    info, network = weights.info, fuse(load_network(weights))
    sample, held = (held[:: max(1, len(held) // count)] for count in (MEASURED, SCORED))
    images = (load_picture(each, info.architecture.input_size)[0] for each in sample)
    batches = (torch.from_numpy(np.array(image))[None] for image in images)
    info = calibrated(Step(network, info), info, batches)
    exact = validate(network, info, held).ap50
    quantise(network, info)
    rounded = validate(network, info, held).ap50
    keep = exact - rounded <= MAX_AP50_COST
    verdict = "kept" if keep else "left out"
    log.info("held-back AP50 %.3f, and %.3f in INT8: its ranges are %s", exact, rounded, verdict)
    if keep:
        save_network(load_network(weights), info, path)
