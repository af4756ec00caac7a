"""`train` and `ablate` on a very small network."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.model.storage import load_network, save_network
from avpdn_stream.model.weights import Weights
from avpdn_stream.training import loop
from avpdn_stream.training.distributed import Group
from avpdn_stream.training.recipe import load_recipe, with_init
from avpdn_stream.training.starting import start_from
from tests import layouts
from tests.command import avpdn, started, wait_for
from tests.rtsp_server import free_port

RECIPE = """
preset = "avpdn-lite"
steps = 6
batch_size = 2
warmup_steps = 2
imagenet_backbone = false
mix_styles = ["backbone.blocks.0"]
test = [{}]
[architecture]
backbone = "mobilenetv3_small_050"
input_size = 64
width = 32
window = 2
queries = 5
decoder_layers = 1
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    layouts.kumc(root := tmp_path_factory.mktemp("kumc"))
    return root


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return layouts.put(tmp_path_factory.mktemp("recipe") / "small.toml", RECIPE)


def same_tensors(first, second):
    first, second = load_file(first), load_file(second)
    return all(torch.equal(tensor, second[name]) for name, tensor in first.items())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_killed_run_ends_with_the_same_weights(precision, data, recipe, tmp_path, monkeypatch):
    plan = replace(load_recipe(str(recipe)), precision=precision)
    monkeypatch.setattr(loop, "CHECKPOINT_S", 0)

    def training(name, plan=plan):
        return loop.Training(plan, data, tmp_path / name, Group("cpu"))

    whole, killed = training("whole"), training("killed")
    whole.run()
    with pytest.raises(ZeroDivisionError):  # in mid-step, with no chance to save
        killed.run(stop=lambda: not 1 / (3 - killed.progress.step))
    with pytest.raises(UsageError, match="other seed"):
        training("killed", replace(plan, seed=1))
    resumed = training("killed")
    assert resumed.progress.step == 3
    resumed.run()
    for each in (whole, resumed):
        each.finish(int8=False)
    wanted = whole.learner.state()
    assert all(torch.equal(t, wanted[name]) for name, t in resumed.learner.state().items())
    assert same_tensors(tmp_path / "whole", tmp_path / "killed")
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_stop_then_the_same_command_within_a_time_budget(data, recipe, tmp_path):
    out = tmp_path / "a.safetensors"
    command = ("train", "--data", data, "--recipe", recipe, "--out", out, "--steps", 10**6)
    with started(*command, "--workers", 1, start_new_session=True) as run:
        wait_for(out.with_suffix(".checkpoint").exists, 120)
        os.killpg(run.pid, signal.SIGTERM)
        assert run.wait() == 143
    done = avpdn(*command, "--time-budget", 2)
    assert done.returncode == 0, done.stderr
    assert "going on from step" in done.stderr and "AP50" in done.stdout
    assert Weights.open(out).info.classes == ("adenomatous", "hyperplastic")
    assert {path.name for path in tmp_path.iterdir()} == {out.name, "a.curves.csv", "a.curves.png"}
    assert avpdn(*command).returncode == 2
    assert "TRAINED ON" not in done.stdout
    scoring = ("eval", data, "--weights", out, "--engine", "eager")
    assert "WERE TRAINED ON" in avpdn(*scoring, "--split", "train").stdout
    assert "used the cut without --resplit" in avpdn(*scoring, "--resplit", "1:1:1").stdout


def test_an_image_that_is_cut_short_can_be_skipped(recipe, tmp_path, caplog):
    layouts.kumc(tmp_path)
    for path in (tmp_path / "train2019/Image/1/2.jpg", tmp_path / "train2019/Image/2/10.jpg"):
        path.write_bytes(path.read_bytes()[:3000])
    plan = load_recipe(str(recipe))
    with pytest.raises(AvpdnError, match=r"truncated.*--skip-broken"):
        loop.Training(plan, tmp_path, tmp_path / "a", Group("cpu"))
    assert loop.Training(
        replace(plan, skip_broken=True), tmp_path, tmp_path / "a", Group("cpu")
    ).run()
    assert "2.jpg" in caplog.text and "10.jpg" in caplog.text


def test_fine_tuning_starts_each_new_class_as_the_shipped_polyp(shipped):
    network, info = start_from(load_recipe("fine-tune"), ("adenomatous", "hyperplastic"))
    images = torch.randn(1, 3, 256, 256)
    found, wanted = network.eval()(images), load_network(shipped)(images)
    torch.testing.assert_close(found.logits, wanted.logits.expand(-1, -1, 2))
    assert shipped.info.terms in info.terms


def test_several_starts_are_averaged_and_all_their_terms_kept(recipe, tmp_path):
    plan, states = load_recipe(str(recipe)), []
    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        network, info = start_from(plan, ("polyp",))
        save_network(network, replace(info, terms=f"[{path.name}]", trained_on=(path.name,)), path)
        states.append(load_network(Weights.open(path)).state_dict())
    network, info = start_from(replace(plan, init=list(map(str, paths))), ("polyp",))
    for name, tensor in network.named_parameters():
        torch.testing.assert_close(tensor, sum(state[name] for state in states) / 3)
    assert info.trained_on == ("a", "b", "c")
    assert all(f"[{name}]" in info.terms for name in "abc")
    with pytest.raises(UsageError, match="does not fit"):
        start_from(replace(plan, init=[str(paths[0]), "shipped"]), ("polyp",))


def test_two_processes_learn_from_both_halves_of_a_batch(data, recipe, tmp_path):
    def command(name, batch):
        flags = ("--recipe", recipe, "--batch-size", batch, "--out", tmp_path / name)
        return ["train", "--data", *map(str, (data, *flags))]

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    place = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    done = subprocess.run(
        [*torchrun, *place, "-m", "avpdn_stream", *command("two", 4)],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("step 6") == 1 == done.stdout.count("At threshold")
    # The leader's half alone, which is what it would learn from if gradients were not shared.
    alone = loop.Training(
        replace(load_recipe(str(recipe)), batch_size=4), data, tmp_path / "one", Group("cpu")
    )
    alone._batches.dataset.positions = range(0, 4, 2)
    alone.run()
    assert not same_tensors(tmp_path / "one", tmp_path / "two")


def test_ablate_trains_each_row_once_and_compares_them(data, recipe, tmp_path):
    command = ("ablate", "--data", data, "--recipe", recipe, "--out", tmp_path, "--steps", 1)
    done = avpdn(*command, "--row", "none", "--row", "dsa+ssa")
    assert done.returncode == 0, done.stderr
    assert "AP50 less that of none" in done.stdout
    names = " ".join(load_file(tmp_path / "dsa+ssa.safetensors"))
    assert "branches.attention" in names and "shuffle" not in names and "saci" not in names
    assert not any(name.startswith("afe.") for name in load_file(tmp_path / "none.safetensors"))
    assert json.loads((tmp_path / "none/eval.json").read_text())["data_sets"][0]["frames"] == 3
    assert "another recipe" in avpdn(*command, "--seed", 1).stderr


def test_corrected_labels_are_noticed_on_resuming(recipe, tmp_path):
    layouts.kumc(data := tmp_path / "data")
    plan = load_recipe(str(recipe))
    assert not loop.Training(plan, data, tmp_path / "a", Group("cpu")).run(stop=lambda: True)
    for path in (data / "train2019").rglob("*.xml"):
        path.write_text(re.sub(r"<xmin>\d+", "<xmin>1", path.read_text()))
    with pytest.raises(UsageError, match="other labels"):
        loop.Training(plan, data, tmp_path / "a", Group("cpu"))


def test_old_weights_last_until_the_new_ones_are_finished(data, recipe, tmp_path):
    (out := tmp_path / "a.safetensors").write_text("old")
    training = loop.Training(load_recipe(str(recipe)), data, out, Group("cpu"), overwrite=True)
    assert training.run() and out.read_text() == "old"
    training.finish(int8=False)
    assert Weights.open(out).info.classes
    assert {path.name for path in tmp_path.iterdir()} == {out.name, "a.curves.csv", "a.curves.png"}


def test_fine_tuning_that_helps_nothing_gives_the_start_back(data, shipped, tmp_path, caplog):
    caplog.set_level("INFO", "avpdn_stream")
    idle = {"steps": 1, "batch_size": 1, "learning_rate": 0, "any_class": True}
    plan = with_init(replace(load_recipe("fine-tune"), **idle), free=True)
    training = loop.Training(plan, data, tmp_path / "a", Group("cpu"))
    training.run()
    training.finish()
    assert "validation before: AP50" in caplog.text and "nothing beat the start" in caplog.text
    assert same_tensors(shipped.path, tmp_path / "a")
    assert Weights.open(tmp_path / "a").info.int8_ranges == shipped.info.int8_ranges
    assert Weights.open(tmp_path / "a").info.architecture == shipped.info.architecture
