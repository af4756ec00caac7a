"""What the measurements share: the machine's description and the clips."""

import platform
import re
from pathlib import Path

import av

from avpdn_stream.cache import cached, versions
from avpdn_stream.cores import usable_cores
from avpdn_stream.video.synthetic import write_synthetic_clip

LOOP = 100  # frames that are drawn and encoded; longer clips repeat them


def describe_machine():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    print(f"{name[1] if name else platform.processor()}, {usable_cores()} cores")
    print(versions("avpdn-stream", "torch", "openvino", "av", "transformers"))


def recording(width, height, megabits, frames):
    """Synthetic H.264 at 25 frames/s, with the grain that makes it use its bit rate."""

    length = min(LOOP, frames)

    def make_loop(path):
        write_synthetic_clip(
            path, width=width, height=height, frames=length, bit_rate=megabits * 10**6
        )

    def repeat(path):
        loop = cached("loop.mp4", (width, height, megabits, length), make_loop)
        with av.open(str(loop)) as source, av.open(str(path), "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            for start in range(0, frames, LOOP):
                source.seek(0)
                for packet in source.demux(video=0):
                    if packet.size:
                        shift = int(start / 25 / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        target.mux(packet)

    return cached("bench.mp4", (width, height, megabits, frames), repeat)
