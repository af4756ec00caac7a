"""A recording with only its optical field left, and with every frame at its own number and time.

A frame that must not be shown is black, and so is everything around the field. Records and verdicts
therefore fit the masked recording just as they fit the original.
"""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Event

import numpy as np
from PIL import Image

from avpdn_stream.core.boxes import Pixels
from avpdn_stream.core.records import Result, Scene
from avpdn_stream.render.encoder import Encoder, frame_of
from avpdn_stream.render.furniture import within
from avpdn_stream.render.masking import SafePicture, Withheld
from avpdn_stream.results.pictures import attach, screening_of, with_pictures
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.sources.base import Source

BRIDGED_S = 1.0  # A frame between two examined ones that are this close together has their scene.


def image_name(frame: int) -> str:
    return f"image-{frame:06}.jpg"


def write_images(stored: StoredResults, feed: str, source: Source, out: Path) -> Iterator[bool]:
    """Writes a folder of stills. After each one, it yields whether its picture could be shown."""
    out.mkdir()
    results = with_pictures((each for each in stored if each.feed == feed), source)
    for picture in screening_of(stored, feed, source).screen(results):
        result = picture.result
        image = Image.fromarray(_on_black(picture, result.width, result.height))
        image.save(out / image_name(result.frame), quality=95)
        yield isinstance(picture, SafePicture)


def write_video(
    stored: StoredResults, feed: str, source: Source, out: Path, size: tuple[int, int]
) -> Iterator[bool]:
    """After each frame, it yields whether its picture could be shown. `size` has even sides."""
    results = _every_frame((each for each in stored if each.feed == feed), source)
    shape = {"interval_s": source.interval_s, "pixel_aspect": source.pixel_aspect}
    written, written_s = -1, 0.0

    def encode(picture: SafePicture | None, time_s: float) -> None:
        encoder.write(frame_of(Still(_on_black(picture, *size))), time_s)

    predicted = True  # As for a live feed. It makes the file far smaller, and this one is sent.
    with (
        Encoder(out, predicted, **shape) as encoder,
        ThreadPoolExecutor(1) as thread,
        closing(results),
    ):
        pending: Future[None] | None = None
        for picture in screening_of(stored, feed, source).screen(results):
            result, shown = picture.result, picture if isinstance(picture, SafePicture) else None
            # Black frames stand in for lost ones, or the later frames would get other numbers.
            numbers, time_s = range(written + 1, result.frame + 1), result.time_s or 0.0
            times_s = np.interp(numbers, (max(written, 0), result.frame), (written_s, time_s))
            for number, each_s in zip(numbers, times_s.tolist(), strict=True):
                if pending:
                    pending.result()
                pending = thread.submit(encode, shown if number == result.frame else None, each_s)
            written, written_s = result.frame, time_s
            yield shown is not None
        if pending:
            pending.result()


def _on_black(picture: SafePicture | Withheld | None, width: int, height: int) -> Pixels:
    pixels = np.zeros((height, width, 3), np.uint8)
    if isinstance(picture, SafePicture):
        pixels[within(picture.area)] = picture.pixels
    return pixels


def _every_frame(records: Iterable[Result], source: Source) -> Generator[Result, None, None]:
    """The records with their pictures, and the frames between them that the run passed over."""
    previous = None
    with closing(source.frames(Event())) as frames:
        for record in records:
            frame = next(frames, None)
            while frame and frame.frame < record.frame:
                yield replace(frame, scene=_scene_between(previous, record))
                frame = next(frames, None)
            yield attach(previous := record, frame, source)


def _scene_between(before: Result | None, after: Result) -> Scene | None:
    """What lies before the run's start is left out. None makes the screening look again."""
    if before is None:
        return "blank"
    near = (after.time_s or 0) - (before.time_s or 0) <= BRIDGED_S
    return after.scene if near and before.scene == after.scene else None
