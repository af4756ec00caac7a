"""Scores a network on the part of `train` that it never learns from."""

import numpy as np
import torch
from torchvision.transforms.v2.functional import pil_to_tensor

from avpdn_stream.detections import Box, read_boxes
from avpdn_stream.evaluation.frame_metrics import Scores, score
from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.step import Step
from avpdn_stream.model.weights import ModelInfo
from avpdn_stream.training.batches import instance_boxes
from avpdn_stream.training.datasets import Example, Scene, load_scene
from avpdn_stream.video.geometry import Rect


def as_batch(scene: Scene) -> torch.Tensor:
    return torch.from_numpy(np.array(scene.image))[None]


@torch.inference_mode()
def score_held_back(network: AVPDN, info: ModelInfo, examples: list[Example]) -> Scores:
    side, device = info.architecture.input_size, next(network.parameters()).device
    step = Step(network, info).to(device).eval()
    truth, found = [], []
    for example in examples:
        scene = load_scene(example, side)
        boxes = instance_boxes(pil_to_tensor(scene.instances)).tolist()
        truth.append([Box(tuple(xyxy), 1.0, info.classes[0]) for xyxy in boxes])
        output = step(as_batch(scene).to(device))[0].cpu().numpy()
        found.append(read_boxes(output, Rect(0, 0, side, side), info.classes, 0.0))
    return score(truth, found)
