"""From a recipe and data to a weights file."""

import logging
import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from avpdn_stream.core.errors import UsageError
from avpdn_stream.model.storage import save_network
from avpdn_stream.training import distillation
from avpdn_stream.training.batches import TrainingBatches
from avpdn_stream.training.checkpoint import load_checkpoint, save_checkpoint, write_curves
from avpdn_stream.training.data import TrainingSet
from avpdn_stream.training.distributed import Group
from avpdn_stream.training.learner import Learner
from avpdn_stream.training.outputs import checkpoint_of
from avpdn_stream.training.recipe import Recipe
from avpdn_stream.training.starting import start_from
from avpdn_stream.training.validation import calibrate, choose_threshold, validate

REPORTS = 10  # in a run: each scores the held-back frames and writes the weights
STEPS_PER_REPORT = (50, 4000)  # at least, and at most
CHECKPOINT_S = 60.0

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
        self.info = replace(
            info, trained_on=tuple(dict.fromkeys((*info.trained_on, *data.digests)))
        )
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
        if self.group.leads:
            if int8:
                calibrate(self.out, self.data.held)
            checkpoint_of(self.out).unlink()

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
            metrics = validate(network, self.info, self.data.held)
            row = {
                "step": progress.step,
                "minutes": round(progress.seconds / 60, 1),
                "loss": round(fmean(progress.losses), 3),
                "ap50": round(metrics.ap50, 3),
                "threshold": choose_threshold(metrics),
            }
            save_network(network, replace(self.info, threshold=row["threshold"]), self.out)
            progress.history.append(row)
            write_curves(self.out, progress.history)
            text = "step %d, %.1f min: loss %.2f, held-back AP50 %.3f, threshold %.2f"
            log.info(text, *row.values())
        progress.losses.clear()

    def _save(self) -> None:
        if self.group.leads:
            save_checkpoint(self.out, self.progress, self.learner.state())


def _leave_process_group(worker: int) -> None:
    """A job is stopped by a signal to its whole group, and the last step still needs its batch."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()
