"""What the shipped weights find, with no reference engine that could share a fault."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from avpdn_stream import Detector, Pipeline, Settings
from avpdn_stream.core.installation import SHIPPED_WEIGHTS
from avpdn_stream.video.synthetic import CLIP_FRAMES, synthetic_clip, synthetic_frames
from bench.accuracy import avpdn, frames, metrics_of

# Each row is the best box and its score, from the eager engine. New weights need new rows.
EXPECTED = json.loads(Path(__file__).with_name("expected_boxes.json").read_text())
AP50_FLOORS = {"avpdn-lite": 0.709, "avpdn-nano": 0.678}  # These are 0.02 below the model card's.

pytestmark = pytest.mark.parametrize("name", SHIPPED_WEIGHTS)


def best_boxes(detector, pictures):
    return np.array([(*boxes[0].xyxy, boxes[0].score) for boxes in detector.detect_many(pictures)])


def generated():
    """They are blurred, since a sharp polyp is found about as well in any colour."""
    return [cv2.GaussianBlur(each, (0, 0), 5) for each in synthetic_frames(480, 270, 50)][::10]


@pytest.mark.parametrize(("engine", "pixels", "score"), [("eager", 0.5, 0.005), ("auto", 3, 0.08)])
def test_the_stored_boxes(name, engine, pixels, score):
    detector = Detector(Settings(weights=name, engine=engine, device="cpu"))
    gaps = np.abs(best_boxes(detector, generated()) - EXPECTED[name])
    assert gaps[:, :4].max() < pixels
    assert gaps[:, 4].max() < score


def test_the_stored_boxes_would_show_swapped_colours(name):
    detector = Detector(Settings(weights=name, engine="eager", device="cpu", threshold=0))
    found = detector.detect_many(picture[..., ::-1] for picture in generated())
    scores = [boxes[0].score if boxes else 0 for boxes in found]
    assert np.abs(scores - np.array(EXPECTED[name])[:, 4]).max() > 0.01


def test_the_demo_has_one_sighting(name):
    results = list(Pipeline(synthetic_clip(), settings=Settings(weights=name)))
    assert [result.scene for result in results] == ["inside"] * CLIP_FRAMES
    assert len({box.track_id for result in results for box in result.boxes if box.confirmed}) == 1


def test_a_screen_without_a_picture_is_blank(name):
    colours = [(191,) * 3, (191, 191, 0), (0, 191, 191), (0, 191, 0), (191, 0, 191), (191, 0, 0)]
    bars = Image.fromarray(np.array([[*colours, (0, 0, 191)]], np.uint8)).resize((700, 400), 0)
    screens = bars, Image.new("RGB", bars.size), Image.new("RGB", bars.size, "blue")
    results = Detector(Settings(weights=name, threshold=0)).examine_many(screens)
    assert [(result.scene, result.boxes) for result in results] == [("blank", [])] * 3


@pytest.mark.skipif(
    "AVPDN_DATA" not in os.environ, reason="AVPDN_DATA names no folder of real data"
)
def test_accuracy_in_an_unseen_hospital(name):
    detect, _ = avpdn(name, "auto")
    found = frames(Path(os.environ["AVPDN_DATA"], "polypgen-stills"), detect)
    assert metrics_of(found).ap50 > AP50_FLOORS[name]
