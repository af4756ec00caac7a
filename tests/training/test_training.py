"""Training on a few drawn pictures. This proves the loop, not accuracy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from avpdn_stream import Box, Pipeline, Settings
from avpdn_stream.core.errors import UsageError
from avpdn_stream.datasets.labels import Label
from avpdn_stream.engine import agreement
from avpdn_stream.engine.cpu import OpenVinoEngine
from avpdn_stream.engine.cuda_graph import build_step
from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.evaluation.frame_metrics import FrameMetrics
from avpdn_stream.evaluation.matching import Matcher
from avpdn_stream.model.decoder import Decoder
from avpdn_stream.model.network import Encoded
from avpdn_stream.model.weights import Weights
from avpdn_stream.training.augment.geometric import bend, pinch
from avpdn_stream.training.augment.photometric import mix_styles, with_palette_of
from avpdn_stream.training.augment.sample import Sample, load_picture, seeded
from avpdn_stream.training.batches import TrainingBatches
from avpdn_stream.training.criterion import Criterion
from avpdn_stream.training.data import TrainingSet
from avpdn_stream.training.distillation import CELLS, Teacher
from avpdn_stream.training.matcher import make_noised_queries
from avpdn_stream.training.recipe import AUGMENTATIONS, DataShare, load_recipe
from avpdn_stream.training.validation import choose_threshold
from tests import layouts
from tests.clips import write_clip
from tests.command import avpdn, records
from tests.marker import BLUE, screen

RECIPE = """
preset = "avpdn-r50"
steps = 3
batch_size = 2
warmup_steps = 0
imagenet_backbone = false
data = [{folder = "masked", share = 3}, {folder = "empty", polyp_free = true}]
architecture = {input_size = 160, window = 5}  # the paper's layers, on fewer pixels
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for folder in ("masked/images", "masked/masks", "empty/train/a", "empty/train/b"):
        (root / folder).mkdir(parents=True)
    for index in range(8):
        pixels = screen(5 * index)
        Image.fromarray(pixels).save(root / f"masked/images/{index}.png")
        Image.fromarray((pixels == BLUE).all(2)).save(root / f"masked/masks/{index}.png")
        empty = root / f"empty/train/{'ab'[index % 2]}/{index}.jpg"
        Image.fromarray(screen(index, marked=False)).save(empty)
    (root / "masked/train.txt").write_text("".join(f"{index}\n" for index in range(6)))
    rows = "".join(f"{index},{index // 2}\n" for index in range(8))
    (root / "masked/sequences.csv").write_text("frame,sequence\n" + rows)
    (root / "recipe.toml").write_text(RECIPE)
    return root


def test_only_the_train_split_is_read_and_whole_sequences_are_held_back(data):
    training_set = TrainingSet(load_recipe(str(data / "recipe.toml")), data)
    kept, held = (
        {e for e in part if "masked" in str(e)}
        for part in (training_set.examples(), training_set.validation_set)
    )
    assert sorted(example.file[0] for example in kept | held) == list("012345")
    assert len(held) == 2
    assert not {example.clip.name for example in kept} & {example.clip.name for example in held}


def test_polyps_are_held_back_however_few_sequences_have_any(tmp_path):
    for sequence in range(12):
        number = 1 if sequence in (2, 3) else 0
        layouts.put_frame(tmp_path / f"Image/{sequence}/a.jpg", number)
        layouts.put(tmp_path / f"Annotation/{sequence}/a.xml", layouts.voc_text(number))
    training_set = TrainingSet(load_recipe("fine-tune"), tmp_path)
    assert sum(bool(example.labels()) for example in training_set.validation_set) == 1


@pytest.mark.parametrize(
    ("recipe", "sequences"), [("fine-tune", 2), ("fine-tune", 3), ("paper", 2)]
)
def test_only_fine_tuning_on_two_sequences_cuts_them_in_time(recipe, sequences, tmp_path):
    for sequence in range(sequences):
        for frame in range(20):
            layouts.put_frame(tmp_path / f"Image/{sequence}/{frame}.jpg", 1)
            layouts.put(tmp_path / f"Annotation/{sequence}/{frame}.xml", layouts.voc_text(1))
    plan = replace(load_recipe(recipe), data=(DataShare(),))
    training_set = TrainingSet(plan, tmp_path)
    held = [int(example.file.removesuffix(".jpg")) for example in training_set.validation_set]
    in_time = (recipe, sequences) == ("fine-tune", 2)
    assert held == ([*range(15, 20)] * 2 if in_time else [*range(20)])
    assert training_set.frames + len(held) == 20 * sequences


@pytest.mark.parametrize(("free", "wanted"), [(25, 0.41), (100, 0.21)])
def test_one_false_box_raises_the_threshold_only_among_few_frames(free, wanted):
    matcher, place = Matcher(["polyp"]), (0, 0, 9, 9)
    for score in [0.3] * 20 + [0.9] * 80:
        matcher.add("a", [Label(place)], [Box(place, score, "polyp")])
    for score in [0.4] + [0.2] * (free - 1):
        matcher.add("b", [], [Box(place, score, "polyp")])
    assert choose_threshold(FrameMetrics(matcher.finish())) == wanted


def test_the_papers_recipe_has_none_of_our_augmentations():
    assert set(AUGMENTATIONS) - set(load_recipe("paper").without) == {"colour"}


def test_a_wrong_recipe_names_the_key(tmp_path):
    (tmp_path / "recipe.toml").write_text("stepz = 1" + RECIPE)
    with pytest.raises(UsageError, match="stepz"):
        load_recipe(str(tmp_path / "recipe.toml"))


@pytest.fixture(scope="module")
def batches(data):
    recipe = replace(load_recipe(str(data / "recipe.toml")), without=["procedure"])
    return TrainingBatches(TrainingSet(recipe, data), recipe, None, range(16))


def test_batches_repeat_and_labels_follow_the_pixels(batches):
    batch = batches[1]
    assert torch.equal(batch.pixels, batches[1].pixels)
    assert not torch.equal(batch.pixels, batches[2].pixels)
    masks = batch.masks[:, :1]
    blue = (batch.pixels[..., 2].int() - batch.pixels[..., 0] > 40)[:, None]
    assert (blue & masks).sum() / (blue | masks).sum() > 0.7
    assert set(map(bool, batch.counts)) == {False, True}


def test_the_teachers_features_follow_the_pixels(batches):
    examples, seen = list(batches.data.examples()), []
    for example in examples:  # a stand-in that sees only the marker
        image = np.asarray(load_picture(example, 384)[0].resize((CELLS, CELLS)), int)
        blue = torch.from_numpy(image[..., 2] > image[..., 0]).flatten()
        seen.append(blue[:, None] * torch.ones(200))
    batch = TrainingBatches(batches.data, batches.recipe, Teacher(examples, seen), range(16))[1]
    cover = F.adaptive_avg_pool2d(batch.masks[:, :1].float(), 10).flatten()
    feature = batch.teacher_features[:, :100, -1].flatten()
    marked = (-feature.median().sign() * feature).relu()  # a component's sign is arbitrary
    assert np.corrcoef(cover, marked)[0, 1] > 0.7


@pytest.mark.parametrize("warp", [bend, pinch])
def test_a_warp_moves_the_outline_with_the_pixels(warp, batches):
    image, polyps = load_picture(next(batches.data.examples()), 384)
    with seeded(1):
        sample = warp(Sample(image, polyps, Image.new("I", image.size)))
    pixels, mask = np.asarray(sample.image, int), np.asarray(sample.polyps[0].mask) > 0
    blue = pixels[..., 2] > pixels[..., 0]
    assert sample.polyps[0].box != polyps[0].box
    assert (blue & mask).sum() / (blue | mask).sum() > 0.85


def test_another_palette_changes_the_wall_but_not_the_border():
    noise = np.random.default_rng(0).normal(0, 12, (2, 96, 96, 3))
    ours, theirs = (noise + np.array([[200, 110, 90], [130, 120, 40]])[:, None, None]).astype("u1")
    ours[:20] = 0
    changed = np.asarray(with_palette_of(Image.fromarray(ours), Image.fromarray(theirs)))
    np.testing.assert_allclose(changed[20:].mean((0, 1)), theirs.mean((0, 1)), atol=3)
    assert not changed[:20].any()


def test_mixed_styles_keep_each_pattern_and_move_towards_a_neighbour():
    torch.manual_seed(0)
    features = torch.randn(32, 3, 8, 8) + 10 * (torch.arange(32) % 2).view(-1, 1, 1, 1)
    mixed = mix_styles(None, None, features)
    torch.testing.assert_close(F.instance_norm(mixed), F.instance_norm(features), atol=1e-3, rtol=0)
    moved = (mixed - features).mean((1, 2, 3))
    assert moved[::2].min() >= 0 >= moved[1::2].max() and 8 < (moved.abs() > 1e-3).sum() < 24


def test_the_loss_teaches_the_decoder_where_the_boxes_are(batches):
    torch.manual_seed(0)
    recipe = load_recipe("avpdn-lite")
    architecture = replace(recipe.architecture, input_size=64, width=32, afe_blocks=(0, 0, 0))
    decoder, loss = (
        Decoder(architecture, 1),
        Criterion(replace(recipe, architecture=architecture), 1),
    )
    batch = TrainingBatches(batches.data, batches.recipe, None, range(4))[1]
    memory, optimiser = torch.randn(4, 84, 32), torch.optim.Adam(decoder.parameters(), 3e-3)
    losses = []
    for _ in range(60):
        optimiser.zero_grad()
        losses.append(loss(decoder, Encoded(memory, None), batch))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.6 * losses[0]


def test_selected_queries_cannot_see_the_noised_truth(batches):
    noised, _ = make_noised_queries(batches[1], budget=20, classes=1, selected=30)
    assert not noised.visible[-30:, :-30].any()
    assert noised.visible[-30:, -30:].all()


@pytest.mark.timeout(480)
def test_r50_from_training_through_every_engine(data, tmp_path):
    path, clip = tmp_path / "r50.safetensors", write_clip(tmp_path / "a.mp4", count=3)
    done = avpdn("train", "--recipe", data / "recipe.toml", "--data", data, "--out", path)
    assert done.returncode == 0, done.stderr
    done = avpdn("run", clip, "--weights", path, "--threshold", 0, "--out", tmp_path / "a.jsonl")
    assert done.returncode == 0, done.stderr
    assert [bool(record["boxes"]) for record in records(tmp_path / "a.jsonl")] == [True] * 3
    assert Pipeline(clip, settings=Settings(weights=path, engine="eager")).run() == "complete"

    weights, pictures = Weights.open(path), agreement.sample_pictures(160)[:1]
    wanted = EagerEngine.load(weights, "cpu")(pictures).detections
    with torch.no_grad():
        captured = build_step(weights, "cpu", half=False, kernel=False)
        outputs = [captured(torch.from_numpy(np.stack(pictures)))[0].numpy()]
    for output in [*outputs, OpenVinoEngine(weights, "fp32")(pictures).detections]:
        assert agreement.distance(output, wanted) < 1e-3
