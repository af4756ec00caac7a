"""Moves a source's decoding to the GPU, if the decoders there give what PyAV gives."""

from pathlib import Path
from threading import Event

import numpy as np

from avpdn_stream.core.boxes import Pixels
from avpdn_stream.core.devices import passes_once, why_missing
from avpdn_stream.core.errors import AvpdnError, one_line
from avpdn_stream.core.picture import on_host, whole
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.file import VideoFile
from avpdn_stream.video.sources.image_folder import ImageFolder
from avpdn_stream.video.synthetic import synthetic_clip

# Rounding gives a mean difference of about 1 level. The wrong matrix or frame gives 3 or more.
TOLERANCE = 2.0


def choose_decoder(source: Source, request: str, device: str) -> Source:
    if request == "nvdec" and device == "cpu":
        raise AvpdnError("--decoder nvdec needs a GPU")
    if request == "dali" and (missing := missing_dali()):
        raise AvpdnError(f"--decoder dali: {missing}")
    if source.software_only or isinstance(source, ImageFolder):
        return source
    if request == "pyav" or (request, device) == ("auto", "cpu"):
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


def missing_dali() -> str | None:
    """The build for CUDA 12 serves as well as the one that is installed by default."""
    return why_missing("DALI", "nvidia-dali-cuda120") and why_missing("DALI", "nvidia-dali-cuda130")


def _with_decoders(source: Source, decoders: list[str], device: str) -> Source:
    if "dali" in decoders and type(source) is VideoFile:
        from avpdn_stream.video.sources.dali import DaliFile

        return DaliFile(source.path, device, then_nvdec="nvdec" in decoders)
    if "nvdec" in decoders:
        source.use_nvdec(device)
    return source


def _obstacle(decoder: str, device: str) -> str | None:
    if decoder == "dali" and (missing := missing_dali()):
        return missing
    try:
        passes_once(lambda: check_decoder(decoder, device, synthetic_clip()), device, decoder)
    except Exception as error:  # DALI, FFmpeg and CUDA share no error type.
        return one_line(error)
    return None


def check_decoder(decoder: str, device: str, clip: Path) -> None:
    """Raises unless `decoder` itself reads the clip, and gives PyAV's frames."""
    candidate = _with_decoders(VideoFile(clip), [decoder], device)
    if decoder == "dali":
        candidate.piece_frames = 1  # type: ignore[attr-defined]  # Even this clip is then cut.
    found, wanted = _frames(candidate), _frames(VideoFile(clip))
    if candidate.fallbacks:
        raise AvpdnError(f"it cannot read the test clip: {candidate.fallbacks[0]}")
    if len(found) != len(wanted):
        raise AvpdnError(f"it gives {len(found)} of the test clip's {len(wanted)} frames")
    gap = max(np.abs(a.astype(int) - b).mean() for a, b in zip(found, wanted, strict=True))
    if gap > TOLERANCE:
        raise AvpdnError(f"its pictures differ from PyAV's by {gap:.1f} levels")


def _frames(source: Source) -> list[Pixels]:
    pictures = (frame.picture for frame in source.frames(Event()))
    return [on_host(picture.crop_and_resize(whole(picture), 256, 256)) for picture in pictures]
