"""From a recipe and data to a weights file."""

import logging
import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from avpdn_stream.core.errors import UsageError
from avpdn_stream.evaluation.frame_metrics import FrameMetrics
from avpdn_stream.model.storage import load_network, save_network
from avpdn_stream.model.weights import Weights
from avpdn_stream.training import distillation
from avpdn_stream.training.batches import TrainingBatches
from avpdn_stream.training.checkpoint import load_checkpoint, save_checkpoint, write_curves
from avpdn_stream.training.data import TrainingSet
from avpdn_stream.training.distributed import Group
from avpdn_stream.training.learner import Learner
from avpdn_stream.training.outputs import checkpoint_of, curve_files, draft_of
from avpdn_stream.training.recipe import Recipe, init_paths
from avpdn_stream.training.starting import start_from
from avpdn_stream.training.validation import (
    best_blend,
    choose_threshold,
    describe,
    validate,
    with_int8_ranges,
)

REPORTS = 10  # in a run: each scores the validation set and writes the weights
STEPS_PER_REPORT = (50, 4000)  # at least, and at most
CHECKPOINT_S = 60.0
ENOUGH_NEGATIVES = 100
_STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]

log = logging.getLogger(__name__)


class Training:
    """One run. If its checkpoint is beside `out`, it goes on from there."""

    def __init__(
        self,
        recipe: Recipe,
        data_root: Path,
        out: Path,
        group: Group,
        *,
        workers: int | None = None,
        budget_s: float | None = None,
        overwrite: bool = False,
    ) -> None:
        self.recipe, self.out, self.group, self.budget_s = recipe, out, group, budget_s
        self.positions = group.positions(recipe.batch_size)
        self.data = data = TrainingSet(recipe, data_root)
        if recipe.teacher_weight and data.frames > distillation.MAX_FRAMES:
            raise UsageError(f"teacher_weight is for at most {distillation.MAX_FRAMES} frames")
        self.steps = recipe.steps_for(data.frames)
        plan = data.plan(recipe)
        found = load_checkpoint(out, plan, overwrite=overwrite) if group.leads else None
        found = group.from_leader(found)
        assert found is not None
        self.progress, state = found

        torch.manual_seed(recipe.seed)
        network, info = start_from(recipe, data.classes)
        self._trained_on_before = info.trained_on
        self.info = replace(
            info, trained_on=tuple(dict.fromkeys((*info.trained_on, *data.digests)))
        )
        # With other classes the start is no rival, and averaging with it would blur them.
        starts = init_paths(recipe) if recipe.keep_start else []
        same_classes = {Weights.open(path).info.classes for path in starts} == {info.classes}
        self._start = deepcopy(network) if same_classes else None
        self._draft = draft_of(out) if self.progress.replaces else out
        self.learner = Learner(network, self.info, recipe, group)
        if state:
            self.learner.restore(state)
            log.info("going on from step %d", self.progress.step)
        self._batches = self._loader(workers)

    @property
    def done(self) -> float:
        """The share of the schedule that is over: of its steps or its time, whichever is more."""
        of_time = self.progress.seconds / self.budget_s if self.budget_s else 0.0
        return min(1.0, max(self.progress.step / self.steps, of_time))

    def run(self, *, stop: Callable[[], bool] = bool) -> bool:
        """Whether it came to the end. Once `stop()` is true, it leaves a checkpoint and returns."""
        torch.set_flush_denormal(True)
        progress, leads = self.progress, self.group.leads
        log.info("%d steps, classes: %s", self.steps, ", ".join(self.info.classes))
        with _stop_signals_blocked():
            batches = iter(self._batches)
        self._save()
        saved = ticked = time.monotonic()
        reported = self.done
        hidden = None if leads else True
        with tqdm(total=self.steps, initial=progress.step, unit="step", disable=hidden) as bar:
            while self.done < 1:
                loss = self.learner.learn(next(batches), progress.step + 1, self.done)
                now = time.monotonic()
                took_s, stopping = self.group.greatest(now - ticked, stop())
                progress.step, progress.seconds = progress.step + 1, progress.seconds + took_s
                progress.losses.append(loss)
                ticked = now
                bar.set_postfix_str(f"loss {fmean(progress.losses[-50:]):.2f}", refresh=False)
                bar.update()
                if self._report_is_due(reported):
                    reported, saved = self.done, -math.inf
                    self._report()
                if stopping or now - saved > CHECKPOINT_S:
                    self._save()
                    saved = now
                if stopping:
                    return False
        if progress.losses:
            self._report()
            self._save()
        return True

    def finish(self, *, int8: bool = True) -> None:
        """After a run that came to the end."""
        if not self.group.leads:
            return
        weights, examples = Weights.open(self._draft), self.data.validation_set
        network, info = load_network(weights), weights.info
        if self._start is not None:
            shares = self.recipe.keep_start
            network, metrics = best_blend(self._start, network, shares, self.info, examples)
            if network is self._start:
                log.warning("nothing beat the start, so these are the starting weights, unchanged")
                info, int8 = replace(self.info, trained_on=self._trained_on_before), False
            else:
                info = replace(info, threshold=self._threshold(metrics))
            log.info("validation after: %s", describe(metrics, info.threshold))
        save_network(network, with_int8_ranges(network, info, examples) if int8 else info, self.out)
        if self._draft != self.out:
            write_curves(self.out, self.progress.history)
            for path in (self._draft, *curve_files(self._draft)):
                path.unlink()
        checkpoint_of(self.out).unlink()

    def _threshold(self, metrics: FrameMetrics) -> float:
        """The start's threshold was chosen on many negatives, so a few do not overrule it."""
        few = metrics.matches.polyp_free.sum() < ENOUGH_NEGATIVES
        return self.info.threshold if self._start is not None and few else choose_threshold(metrics)

    def _loader(self, workers: int | None) -> DataLoader:  # type: ignore[type-arg]
        recipe, group, teacher = self.recipe, self.group, None
        if recipe.teacher_weight and self.done < 1:
            examples = self.data.readable(self.data.examples())
            log.info("showing %d frames to the teacher", len(examples))
            seen = distillation.look_at(examples, recipe.sample_side, group.device)
            teacher = distillation.Teacher(examples, seen)
        if workers is None:
            cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = 0 if group.device == "cpu" else min(12, cores)
        batches = TrainingBatches(self.data, recipe, teacher, self.positions)
        steps = range(self.progress.step, self.steps)
        return DataLoader(
            batches,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            worker_init_fn=_leave_process_group,
        )

    def _report_is_due(self, done: float) -> bool:
        least, most = STEPS_PER_REPORT
        since = len(self.progress.losses)
        new_part = int(REPORTS * self.done + 1e-9) > int(REPORTS * done + 1e-9)
        return self.done < 1 and (since >= most or (since >= least and new_part))

    def _report(self) -> None:
        progress, network = self.progress, self.learner.average
        if self.group.leads:
            metrics = validate(network, self.info, self.data.validation_set)
            row = {
                "step": progress.step,
                "minutes": round(progress.seconds / 60, 1),
                "loss": round(fmean(progress.losses), 3),
                "ap50": round(metrics.ap50, 3),
                "threshold": self._threshold(metrics),
            }
            save_network(network, replace(self.info, threshold=row["threshold"]), self._draft)
            progress.history.append(row)
            write_curves(self._draft, progress.history)
            text = "step %d, %.1f min: loss %.2f, validation AP50 %.3f, threshold %.2f"
            log.info(text, *row.values())
        progress.losses.clear()

    def _save(self) -> None:
        if self.group.leads:
            save_checkpoint(self.out, self.progress, self.learner.state())


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """A job is stopped by a signal to its whole group, and the last step still needs its batch.

    The fork server inherits this mask and keeps it. Each worker has it until it has left the group.
    """
    if os.name != "posix":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _leave_process_group(worker: int) -> None:
    if os.name == "posix":
        os.setpgrp()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # This discards one that is pending.
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
