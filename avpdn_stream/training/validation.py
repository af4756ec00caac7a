"""What the validation set decides: the threshold, the INT8 ranges and which weights to keep."""

import logging
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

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
from avpdn_stream.model.weights import ModelInfo
from avpdn_stream.training.augment.sample import load_picture

FALSE_FRAMES = 0.03  # The most polyp-free frames that the default threshold may put a box on.
MAX_AP50_COST = 0.01  # Of INT8.
CALIBRATED_ON, CHECKED_ON = 64, 400  # These are about the numbers of pictures for INT8.

log = logging.getLogger(__name__)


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


def describe(metrics: FrameMetrics, threshold: float) -> str:
    at = metrics.at(threshold)
    text = f"AP50 {metrics.ap50:.3f}, precision {at['precision']:.2f}, recall {at['recall']:.2f}"
    if not math.isnan(false := at["polyp_free_with_box"]):
        text += f", a box on {false:.1%} of polyp-free frames"
    return f"{text} (threshold {threshold:g})"


def best_blend(
    start: AVPDN, trained: AVPDN, shares: Sequence[float], info: ModelInfo, examples: list[Example]
) -> tuple[AVPDN, FrameMetrics]:
    """Averages the trained weights with the start, which keeps what that knew (WiSE-FT).

    Of the blends with those shares of the start, the best one wins. The start wins unless beaten.
    """
    best, before = start, validate(start, info, examples)
    scores, begun = before, start.state_dict()
    for share in shares:
        blend = deepcopy(trained)
        for name, tensor in blend.state_dict().items():
            if tensor.is_floating_point():
                tensor.lerp_(begun[name].to(tensor.device), share)
        metrics = validate(blend, info, examples)
        if (metrics.ap50, metrics.ap50_95) > (scores.ap50, scores.ap50_95):
            best, scores = blend, metrics
    log.info("validation before: %s", describe(before, info.threshold))
    return best, scores


def with_int8_ranges(network: AVPDN, info: ModelInfo, examples: list[Example]) -> ModelInfo:
    """`info` with ranges that cost next to nothing: those that it has, else new ones, else none."""
    torch.set_num_threads(usable_cores())  # torchrun leaves it at one.
    network, side = fuse(deepcopy(network).cpu()), info.architecture.input_size
    sample, examples = (
        examples[:: max(1, len(examples) // n)] for n in (CALIBRATED_ON, CHECKED_ON)
    )
    batches = (torch.from_numpy(np.array(load_picture(each, side)[0]))[None] for each in sample)
    fresh, exact = calibrated(Step(network, info), info, batches), validate(network, info, examples)
    # In a small validation set, one polyp that changes sides would decide.
    allowed = max(MAX_AP50_COST, 2 / max(1, len(exact.matches.label_frame)))
    for candidate in (info, fresh) if info.int8_ranges else (fresh,):
        quantise(quantised := deepcopy(network), candidate)
        ap50 = validate(quantised, candidate, examples).ap50
        if exact.ap50 - ap50 <= allowed:
            log.info(
                "INT8 ranges are kept: AP50 is %.3f with them, and %.3f without", ap50, exact.ap50
            )
            return candidate
    log.warning(
        "INT8 ranges are left out: AP50 is %.3f with them, and %.3f without", ap50, exact.ap50
    )
    return replace(info, int8_ranges={}, int8_scales={})
