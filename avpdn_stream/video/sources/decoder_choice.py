"""Moves a source's decoding to the GPU, if the decoders there give what PyAV gives."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from threading import Event

import numpy as np

from avpdn_stream.core.boxes import Pixels
from avpdn_stream.core.devices import passes_once
from avpdn_stream.core.errors import AvpdnError, one_line
from avpdn_stream.core.picture import on_host, whole
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.file import VideoFile
from avpdn_stream.video.sources.image_folder import ImageFolder
from avpdn_stream.video.synthetic import synthetic_clip

# Mean difference in levels. Rounding gives about 1; the wrong matrix or frame gives 3 or more.
TOLERANCE = 2.0
COMPARED_FRAMES = 20  # more than one of DALI's blocks


def choose_decoder(source: Source, request: str, device: str) -> Source:
    if request == "nvdec" and device == "cpu":
        raise AvpdnError("--decoder nvdec needs a GPU")
    if isinstance(source, ImageFolder) or request == "pyav" or (request, device) == ("auto", "cpu"):
        return source
    usable, fallbacks = [], []
    for decoder in ("dali", "nvdec") if request == "auto" else (request,):
        if decoder == "dali" and source.live:
            continue
        if request == "auto" and (obstacle := _obstacle(decoder, device)):
            fallbacks.append((decoder, obstacle))
        else:
            usable.append(decoder)
    source = _with_decoders(source, usable, device)
    for decoder, reason in fallbacks:
        source.note_fallback(decoder, reason)
    return source


def _with_decoders(source: Source, decoders: list[str], device: str) -> Source:
    if "dali" in decoders and isinstance(source, VideoFile):
        from avpdn_stream.video.sources.dali import DaliFile

        return DaliFile(source.path, device, then_nvdec="nvdec" in decoders)
    if "nvdec" in decoders:
        source.use_nvdec(device)
    return source


def _obstacle(decoder: str, device: str) -> str | None:
    try:
        passes_once(lambda: check_decoder(decoder, device, synthetic_clip()), device, decoder)
    except Exception as error:  # DALI, FFmpeg and CUDA share no error type
        return one_line(error)
    return None


def check_decoder(decoder: str, device: str, clip: Path) -> None:
    """Raises unless `decoder` itself reads the clip, and gives PyAV's frames."""
    candidate = _with_decoders(VideoFile(clip), [decoder], device)
    found, wanted = _first_frames(candidate), _first_frames(VideoFile(clip))
    if candidate.fallbacks:
        raise AvpdnError(f"it cannot read the test clip: {candidate.fallbacks[0]}")
    if len(found) != len(wanted):
        raise AvpdnError(f"it gives {len(found)} of the test clip's first {len(wanted)} frames")
    gap = max(np.abs(a.astype(int) - b).mean() for a, b in zip(found, wanted, strict=True))
    if gap > TOLERANCE:
        raise AvpdnError(f"its pictures differ from PyAV's by {gap:.1f} levels")


def _first_frames(source: Source) -> list[Pixels]:
    with closing(source.frames(Event())) as frames:
        pictures = (frame.picture for frame in islice(frames, COMPARED_FRAMES))
        return [on_host(picture.crop_and_resize(whole(picture), 256, 256)) for picture in pictures]
