"""Adds INT8 ranges to finished weights, if they cost next to nothing on the held-back images."""

import logging
from pathlib import Path

import torch

from avpdn_stream.cores import usable_cores
from avpdn_stream.datasets.clip import Example
from avpdn_stream.model.fusing import fuse
from avpdn_stream.model.int8 import calibrated, quantise
from avpdn_stream.model.step import Step
from avpdn_stream.model.storage import load_network, save_network
from avpdn_stream.model.weights import Weights
from avpdn_stream.training.held_back import as_batch, score_held_back
from avpdn_stream.training.scene import load_picture

MAX_AP50_COST = 0.01
MEASURED, SCORED = 64, 200  # pictures, about

log = logging.getLogger(__name__)


def calibrate(path: Path, held: list[Example]) -> None:
    torch.set_num_threads(usable_cores())  # torchrun leaves one
    weights = Weights.open(path)
    info, network = weights.info, fuse(load_network(weights))
    sample, held = (held[:: max(1, len(held) // count)] for count in (MEASURED, SCORED))
    batches = (as_batch(load_picture(each, info.architecture.input_size)[0]) for each in sample)
    info = calibrated(Step(network, info), info, batches)
    exact = score_held_back(network, info, held).ap50
    quantise(network, info)
    rounded = score_held_back(network, info, held).ap50
    keep = exact - rounded <= MAX_AP50_COST
    verdict = "kept" if keep else "left out"
    log.info("held-back AP50 %.3f, and %.3f in INT8: its ranges are %s", exact, rounded, verdict)
    if keep:
        save_network(load_network(weights), info, path)
