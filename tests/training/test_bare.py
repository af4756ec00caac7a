"""Training as a GPU host runs it: without PyAV, DALI or a network."""

import subprocess
import sys

import numpy as np
from PIL import Image

from avpdn_stream.model.weights import Weights

RECIPE = """
preset = "avpdn-nano"
steps = 2
batch_size = 2
imagenet_backbone = false
hard_negative_weight = 1
data = [{folder = "polyps"}, {folder = "room", scene = "outside"}]
architecture = {input_size = 64, window = 2}
"""
WITHOUT_VIDEO = """
import sys
sys.modules["av"] = sys.modules["nvidia.dali"] = None
from avpdn_stream.cli import main
main()
"""


def test_two_steps(tmp_path):
    random = np.random.default_rng(0)
    mask = np.zeros((64, 64), bool)
    mask[20:40, 10:30] = True
    for folder in ("polyps/images", "polyps/masks", "room"):
        (tmp_path / folder).mkdir(parents=True)
        for name in "abcd":
            noise = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64))
            picture = Image.fromarray(mask) if "masks" in folder else noise
            picture.save(tmp_path / folder / f"{name}.png")
    (recipe := tmp_path / "recipe.toml").write_text(RECIPE)
    arguments = ["train", "--recipe", recipe, "--data", tmp_path, "--out", tmp_path / "out"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_VIDEO, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "step 2" in done.stderr
    assert Weights.open(tmp_path / "out").info.architecture.scene_head
