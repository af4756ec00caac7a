"""What this machine gets and why, checked against the reference on a generated clip."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from avpdn_stream.core.cache import PACKAGES, versions
from avpdn_stream.core.devices import describe_device, why_missing
from avpdn_stream.core.errors import AvpdnError, one_line
from avpdn_stream.engine.agreement import check_engine
from avpdn_stream.pipeline import Pipeline
from avpdn_stream.settings import Settings
from avpdn_stream.video.sources.capture import list_capture_cards
from avpdn_stream.video.sources.decoder_choice import check_decoder, missing_dali
from avpdn_stream.video.synthetic import CLIP_FRAMES, synthetic_clip


class Line(NamedTuple):
    topic: str
    text: str
    ok: bool = True


def examine(settings: Settings) -> Iterator[Line]:
    installed = {"python": platform.python_version()} | versions(*PACKAGES)
    yield Line("software", ", ".join(f"{name} {number}" for name, number in installed.items()))
    for missing in filter(None, (missing_dali(), why_missing("Ray", "ray"))):
        yield Line("note", missing)
    for card in [*map(str, list_capture_cards())] or ["no capture card was found"]:
        yield Line("capture", card)
    clip = synthetic_clip()
    pipeline = Pipeline(clip, settings=settings)
    detector, engine = pipeline.detector, pipeline.detector.engine
    yield Line("device", f"{engine.device}: {describe_device(engine.device)}")
    yield Line("engine", f"{engine.name}, {engine.precision}")
    yield from (Line("not used", reason) for reason in detector.fallbacks)

    def whole_run() -> None:
        status, (feed,) = pipeline.run(), pipeline.feeds
        if (status, feed.processed) != ("complete", CLIP_FRAMES):
            raise AvpdnError(f"{pipeline.status} after {feed.processed} frames")

    run = _check(f"a run gives all {CLIP_FRAMES} frames of the synthetic clip", whole_run)
    (source,) = pipeline.feeds
    yield Line("decoder", source.decoder)
    yield from (Line("not used", reason) for reason in source.fallbacks)
    yield run
    yield _check(
        f"{engine.name} agrees with the eager model", lambda: check_engine(engine, detector.weights)
    )
    # With DALI for files, live feeds still go through NVDEC.
    for decoder in {"dali": ("dali", "nvdec"), "nvdec": ("nvdec",)}.get(source.decoder, ()):
        if engine.device != "cpu" or decoder == "dali":
            yield _check(
                f"{decoder} agrees with PyAV", partial(check_decoder, decoder, engine.device, clip)
            )


def _check(claim: str, check: Callable[[], None]) -> Line:
    try:
        check()
    except Exception as error:  # CUDA, DALI and FFmpeg share no error type.
        return Line("FAILED", f"{claim}: {one_line(error)}", ok=False)
    return Line("passed", claim)
