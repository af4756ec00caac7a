"""A video file decoded by DALI, in blocks of frames that never leave the GPU.

DALI ends a damaged file in silence and knows nothing of trims, rotation or colour tags. So PyAV
reads the packets first, without decoding them: that vouches for the file and gives the true times.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

import torch

from avpdn_stream.core.errors import one_line
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection
from avpdn_stream.video.decode.container import open_video
from avpdn_stream.video.pictures.tensor import Block, TensorPicture
from avpdn_stream.video.sources.file import VideoFile

_CPU_CODECS = {"vp8", "vp9"}
_GPU_CODECS = _CPU_CODECS | {"h264", "hevc", "mpeg4", "av1"}
_CONTAINERS = ("mov", "matroska")  # those with a time for every frame
_BLOCK_PIXELS = 16 * 1920 * 1080


class UnsuitableError(Exception):
    """DALI would get this file wrong."""


class DaliFile(VideoFile):
    """Hands over to PyAV, with no frame lost or repeated, wherever DALI cannot go on."""

    def __init__(self, path: Path, device: str, *, then_nvdec: bool = False) -> None:
        """On the CPU, DALI decodes only VP8 and VP9: enough to test this code without a GPU."""
        super().__init__(path)
        self.decoder, self.device, self.then_nvdec = "dali", device, then_nvdec

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        done = 0
        if self.decoder == "dali":
            try:
                times_s = self._vouch(stop, wanted)
                for picture in self._pictures(len(times_s)):
                    yield Result.of(picture, done, times_s[done])
                    done += 1
                return
            except (UnsuitableError, RuntimeError, ImportError) as error:
                if stop.is_set():
                    return
                self.decoder = "pyav"
                self.note_fallback("dali", one_line(str(error).rpartition("encountered:")[2]))
                if self.then_nvdec:
                    self.use_nvdec(self.device)
        with closing(super().frames(stop, wanted)) as frames:
            yield from islice(frames, done, None)

    def _vouch(self, stop: Event, wanted: Selection) -> list[float]:
        """The time of every frame, if the file is whole and of a kind that DALI reads right."""
        if wanted.start_s > 0:
            raise UnsuitableError("it cannot start in mid-file")
        with open_video(self.path) as video:
            container, stream = video.container, video.stream
            codec, pixels = stream.codec_context.codec.canonical_name, stream.codec_context.pix_fmt
            if codec not in (_CPU_CODECS if self.device == "cpu" else _GPU_CODECS):
                raise UnsuitableError(f"its codec is {codec}")
            if not container.format.name.startswith(_CONTAINERS):
                raise UnsuitableError(f"its container is {container.format.name}")
            if pixels != "yuv420p" or self.layout.full_range:
                raise UnsuitableError("it is not limited-range 8-bit 4:2:0")
            if len(container.streams.video) > 1 or any(n % 2 for n in self.layout.upright_size):
                raise UnsuitableError("it has an odd size or several video streams")
        timeline = self.timeline(stop)
        if timeline is None or timeline.hidden:
            raise UnsuitableError(self.irregularity or "it is trimmed between keyframes")
        return list(map(timeline.time_s, timeline.stamps))

    def _pictures(self, count: int) -> Iterator[TensorPicture]:
        layout, device = self.layout, torch.device(self.device)
        size = (layout.stored_height, layout.stored_width)
        length = max(1, min(16, _BLOCK_PIXELS // (size[0] * size[1])))
        pipeline = _build_pipeline(str(self.path.absolute()), length, device)
        stream = torch.cuda.default_stream(device) if device.type == "cuda" else None
        # The reader wraps round for ever, and marks the padding of the last block with -1.
        for start in range(0, count, length):
            video, numbers = pipeline.run(stream)
            wanted = [index if index < count else -1 for index in range(start, start + length)]
            if numbers.as_cpu().at(0).tolist() != wanted:
                raise UnsuitableError(f"it numbers the frames from {start} differently")
            rgb = torch.from_dlpack(video[0])[: count - start]
            if rgb.shape[1:3] != size:
                raise UnsuitableError("it gives frames of another size")
            block = Block([rgb], layout, "bt601_rgb")
            for position in range(len(rgb)):
                yield TensorPicture(block, position)


def _build_pipeline(path: str, length: int, device: torch.device) -> Any:
    from nvidia.dali import Pipeline, fn

    on_gpu = device.type == "cuda"
    pipeline = Pipeline(batch_size=1, num_threads=2, device_id=device.index if on_gpu else None)
    with pipeline:
        video, numbers = fn.experimental.readers.video(
            device="gpu" if on_gpu else "cpu",
            filenames=[path],
            sequence_length=length,
            pad_mode="constant",
            enable_frame_num="sequence",
        )
        pipeline.set_outputs(video, numbers)
    pipeline.build()
    return pipeline
