"""A video file decoded by DALI, in blocks of frames that never leave the GPU.

DALI ends a damaged file in silence and knows nothing of trims, rotation or colour tags. So PyAV
reads the packets first, without decoding them: that vouches for the file and gives the true times.
A long file is cut at keyframes into pieces, which several of the card's decoders read in turn.
"""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import cycle, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Semaphore
from typing import Any

import av
import torch
from av.bitstream import BitStreamFilterContext
from torch import Tensor

from avpdn_stream.core.errors import one_line
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection
from avpdn_stream.video.decode.container import OpenVideo, open_video
from avpdn_stream.video.pictures.tensor import Block, TensorPicture
from avpdn_stream.video.sources.file import VideoFile

# On a GPU, DALI pairs each packet with one decoded picture. That is wrong for codecs with hidden or
# packed frames: AV1, VP8, VP9 and MPEG-4. On the CPU it has only VP8 and VP9, through FFmpeg.
CODECS = {"cuda": ("h264", "hevc"), "cpu": ("vp8", "vp9")}
BLOCK_PIXELS = 32 * 1920 * 1080
MEMORY_SHARE = 1 / 8  # Pieces may take this much of the card's memory, and so may idle decoders.
_SPS_TYPES = {
    "h264": (0x1F, 7),
    "hevc": (0x7E, 33 << 1),
}  # A NAL unit's first byte: mask and value.

_spare_decoders = Semaphore(5)  # Each file has one, and files share these. An H100 has seven.
_leaked_bytes = deque[int](maxlen=100)  # DALI frees a decoder only once it holds over 100.


class UnsuitableError(Exception):
    """DALI would get this file wrong."""


class DaliFile(VideoFile):
    """Hands over to PyAV, with no frame lost or repeated, wherever DALI cannot go on."""

    piece_frames = 192  # This is a piece's least length: DALI opens the file anew for each one.
    endless = False  # A benchmark goes round and round, so as not to time DALI's start.
    ready = 0  # This many more frames are already decoded.

    def __init__(self, path: Path, device: str, *, then_nvdec: bool = False) -> None:
        super().__init__(path)
        self.decoder, self.device, self.then_nvdec = "dali", torch.device(device), then_nvdec
        self._shape = (self.layout.stored_height, self.layout.stored_width, 3)
        self._pixels = self._shape[0] * self._shape[1]
        self._length = max(1, min(32, BLOCK_PIXELS // self._pixels))

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        done = 0
        if self.decoder == "dali":
            try:
                times_s, cuts = self._vouch(stop, wanted)
                with closing(self._blocks(cuts, len(times_s))) as blocks:
                    for rgb in blocks:
                        block, count = Block([rgb], self.layout, "bt601_rgb"), len(rgb)
                        for position in range(count):
                            self.ready = count - 1 - position
                            time_s = times_s[done % len(times_s)]
                            yield Result.of(TensorPicture(block, position), done, time_s)
                            done += 1
                return
            except (UnsuitableError, RuntimeError, ImportError, OSError, av.FFmpegError) as error:
                if stop.is_set():
                    return
                self.decoder = "pyav"
                self.note_fallback("dali", one_line(str(error).rpartition("encountered:")[2]))
                if self.then_nvdec:
                    self.use_nvdec(str(self.device))
        with closing(super().frames(stop, wanted)) as frames:
            yield from islice(frames, done, None)

    def _vouch(self, stop: Event, wanted: Selection) -> tuple[list[float], list[int]]:
        """Returns each frame's time and the frames to cut at, if DALI would read the file right."""
        if wanted.start_s > 0:
            raise UnsuitableError("it cannot start in mid-file")
        with open_video(self.path) as video:
            container, context = video.container, video.stream.codec_context
            if (codec := context.codec.canonical_name) not in CODECS[self.device.type]:
                raise UnsuitableError(f"its codec is {codec}")
            if not container.format.name.startswith(("mov", "matroska")):
                raise UnsuitableError(f"its container is {container.format.name}")
            if context.pix_fmt != "yuv420p" or self.layout.full_range:
                raise UnsuitableError("it is not limited-range 8-bit 4:2:0")
            if len(container.streams.video) > 1 or any(n % 2 for n in self.layout.upright_size):
                raise UnsuitableError("it has an odd size or several video streams")
            timeline = self.timeline(stop)
            if timeline is None or timeline.hidden:
                raise UnsuitableError(self.irregularity or "it is trimmed between keyframes")
            return list(map(timeline.time_s, timeline.stamps)), self._cuts(video, timeline.stamps)

    def _cuts(self, video: OpenVideo, stamps: Sequence[int]) -> list[int]:
        """Also checks that the SPS never changes, since DALI never reconfigures a decoder."""
        codec, cuts, headers = video.stream.codec_context.codec.canonical_name, [0], set[object]()
        sps = _SPS_TYPES.get(codec)
        annex_b = BitStreamFilterContext(f"{codec}_mp4toannexb" if sps else "null", video.stream)
        packets = (packet for packet in video.container.demux(video.stream) if packet.size)
        for position, (packet, stamp) in enumerate(zip(packets, stamps, strict=False)):
            # In an open GOP, frames that refer to the GOP before are shown ahead of the keyframe.
            closed = packet.is_keyframe and packet.pts == stamp
            if closed and cuts[-1] + self.piece_frames <= position:
                cuts.append(position)
            if not sps:  # VP9 can change its size at any frame, and only decoding shows that.
                headers |= {(frame.width, frame.height) for frame in video.stream.decode(packet)}
            elif packet.is_keyframe:
                units = b"".join(map(bytes, annex_b.filter(packet))).split(b"\0\0\1")[1:]
                headers |= {u.rstrip(b"\0") for u in units if u and u[0] & sps[0] == sps[1]}
            if len(headers) > 1:
                raise UnsuitableError("its frame size or its encoder's settings change in mid-file")
        return cuts

    def _blocks(self, cuts: list[int], count: int) -> Generator[Tensor, None, None]:
        """Yields uint8 [frames, height, width, RGB], in order."""
        longest = max(end - start for start, end in pairwise([*cuts, count]))
        depth = 2 + longest // self._length  # A decoder reads a whole piece ahead of its turn.
        with ExitStack() as stack:
            decoders = self._take_decoders(stack, len(cuts), depth)
            cuts, depth = (cuts, depth) if decoders > 1 else ([0], 2)
            # Each piece runs one frame into the next. Both must decode that frame alike.
            pieces = [range(a, min(b + 1, count)) for a, b in pairwise([*cuts, count])]
            # DALI's list cannot hold a space, and DALI remembers a file's index by its path.
            link = Path(stack.enter_context(TemporaryDirectory()), "video")
            link.symlink_to(self.path.absolute())
            readers = [self._reader(link, pieces[n::decoders], depth) for n in range(decoders)]
            stack.callback(readers.clear)
            seam = None
            for number, piece in cycle(enumerate(pieces)) if self.endless else enumerate(pieces):
                for start, rgb in self._read(readers[number % decoders], piece):
                    if seam is not None and not torch.equal(seam, rgb[0]):
                        raise UnsuitableError(f"it cannot start afresh at keyframe {start}")
                    seam = None
                    if start + len(rgb) == piece.stop and piece is not pieces[-1]:
                        rgb, seam = rgb[:-1], rgb[-1]
                    yield rgb

    def _take_decoders(self, stack: ExitStack, pieces: int, depth: int) -> int:
        memory = MEMORY_SHARE * _memory_of(self.device)
        # DALI never reuses a decoder whose frames are padded to whole macroblocks, as 1080p is.
        # One holds at most about 32 surfaces of 1.5 bytes a pixel.
        leak = 48 * self._pixels if any(side % 16 for side in self._shape[:2]) else 0
        wanted, taken = min(pieces, memory // (depth * self._length * 3 * self._pixels)), 0
        while not leak or sum([*_leaked_bytes, leak][-100:]) <= memory:
            if taken and not (taken < wanted and _spare_decoders.acquire(blocking=False)):
                break
            if taken:
                stack.callback(_spare_decoders.release)
            if leak:
                _leaked_bytes.append(leak)
            taken += 1
        if not taken:
            raise UnsuitableError("its idle decoders have used up their share of the card's memory")
        return taken

    def _reader(self, link: Path, pieces: Sequence[range], depth: int) -> Any:
        from nvidia.dali import Pipeline, fn

        listing = link.with_name(f"from-{pieces[0].start}.txt")
        listing.write_text("".join(f"{link} 0 {p.start} {p.stop}\n" for p in pieces))
        # The reader wraps round for ever, and closing it waits for every block that was asked for.
        blocks = math.inf if self.endless else sum(len(p[:: self._length]) for p in pieces)
        reader = Pipeline(1, 1, self.device.index, prefetch_queue_depth=min(depth, blocks))
        reader.unscheduled = blocks - depth
        with reader:
            video, _, numbers = fn.experimental.readers.video(
                device="cpu" if self.device.type == "cpu" else "gpu",
                file_list=str(listing),
                file_list_format="frames",
                sequence_length=self._length,
                pad_mode="constant",
                enable_frame_num="sequence",
                lazy_init=pieces[0].start > 0,  # The first indexes the file for the others.
            )
            reader.set_outputs(video, numbers)
        reader.schedule_run()
        return reader

    def _read(self, reader: Any, piece: range) -> Iterator[tuple[int, Tensor]]:
        stream = None if self.device.type == "cpu" else torch.cuda.default_stream(self.device)
        for start in piece[:: self._length]:
            video, numbers = reader.outputs(stream)
            if reader.unscheduled > 0:
                reader.unscheduled -= 1
                reader.schedule_run()
            rgb = torch.from_dlpack(video[0])[: piece.stop - start]
            if rgb.shape[1:] != self._shape:
                raise UnsuitableError("it gives frames of another size")
            # This waits for the card, so it is done once a piece. DALI's own copy holds the GIL.
            last = start + len(rgb) == piece.stop
            if last and torch.from_dlpack(numbers[0])[len(rgb) - 1].item() != piece[-1]:
                raise UnsuitableError(f"it numbers the frames from {start} differently")
            yield start, rgb


def _memory_of(device: torch.device) -> int:
    if device.type == "cpu":
        return 2**34  # The CPU stands in for a card in tests, and needs some figure.
    return int(torch.cuda.get_device_properties(device).total_memory)
