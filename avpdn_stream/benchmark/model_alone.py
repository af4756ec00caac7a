"""The engine, on pictures that are already where it runs."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from avpdn_stream.benchmark.figures import Spread, delays_ms, rate
from avpdn_stream.engine.base import Engine
from avpdn_stream.video.synthetic import sample_pictures


def time_model(
    engine: Engine, side: int, batch: int, seconds: float, repeats: int
) -> dict[str, Any]:
    """Frames/s with every lane busy, and the delay of a call with the engine to itself.

    A call returns its boxes to the host, so it has waited for the GPU.
    """
    pictures: list[Any] = (sample_pictures(side) * batch)[:batch]
    if engine.device != "cpu":
        import torch

        pictures = [torch.as_tensor(picture, device=engine.device) for picture in pictures]

    def calls() -> Iterator[float]:
        while True:
            began = time.perf_counter()
            engine(pictures)
            yield time.perf_counter() - began

    with ThreadPoolExecutor(engine.lanes) as lanes:
        rates = [
            batch * sum(lanes.map(lambda _: rate(calls(), seconds), range(engine.lanes)))
            for _ in range(repeats)
        ]
    taken: list[float] = []
    rate(map(taken.append, calls()), seconds)
    return {"batch": batch, "frames_per_s": Spread.of(rates), "delay_ms": delays_ms(taken[1:])}
