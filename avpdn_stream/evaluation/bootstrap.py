"""Intervals by drawing whole sequences again, since the frames of one are much alike."""

from collections.abc import Callable

import numpy as np

from avpdn_stream.evaluation.matching import Numbers

DRAWS = 1000
BLOCK = 50  # draws in memory at once
MIN_GROUPS = 2

# From how often each group is drawn, [draws, groups], to each measure's value in each draw.
Measures = Callable[[Numbers], dict[str, Numbers]]


def ratio(part: Numbers, whole: Numbers) -> Numbers:
    """NaN where there is nothing to take a share of."""
    return part / np.where(whole > 0, whole, np.nan)


def as_it_is(measures: Measures, groups: int) -> dict[str, float]:
    return {name: float(value[0]) for name, value in measures(np.ones((1, groups))).items()}


def resample(measures: Measures, groups: int) -> dict[str, Numbers]:
    """The draws are the same for any model on the same data, so differences are paired."""
    if groups < MIN_GROUPS:
        return {}
    generator, evenly = np.random.default_rng(0), np.full(groups, 1 / groups)
    blocks = [
        measures(generator.multinomial(groups, evenly, BLOCK).astype(float))
        for _ in range(DRAWS // BLOCK)
    ]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def interval(draws: Numbers | None) -> tuple[float, float] | None:
    """The middle 95%."""
    if draws is None or np.isnan(draws).all():
        return None
    low, high = np.nanpercentile(draws, (2.5, 97.5))
    return float(low), float(high)
