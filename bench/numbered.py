"""A camera's clip with the frame number drawn into each picture, as black and white cells."""

import av

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.cache import cached
from avpdn_stream.core.picture import on_host
from avpdn_stream.video.synthetic import RATE, synthetic_frames

FRAMES, BITS = 100, 7
CELL = 1 / 40  # of the frame's width; the cells start at the bottom left corner


def numbered_clip(width, height, megabits):
    def make(path):
        options = {"preset": "veryfast", "tune": "zerolatency", "crf": "18", "g": "25"}
        options |= {"maxrate": f"{megabits}M", "bufsize": f"{megabits / 2}M", "threads": "1"}
        with av.open(path, "w") as container:
            stream, cell = container.add_stream("libx264", RATE, options), int(CELL * width)
            stream.width, stream.height, stream.codec_context.colorspace = width, height, 1
            for number, pixels in enumerate(synthetic_frames(width, height, FRAMES, grain=8)):
                for bit in range(BITS):
                    pixels[-cell:, bit * cell : (bit + 1) * cell] = 255 * (number >> bit & 1)
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame = frame.reformat(format="yuv420p", dst_colorspace="itu709")
                container.mux(stream.encode(frame))
            container.mux(stream.encode())

    return cached("numbered.mp4", (width, height, megabits), make)


def read_number(picture):
    cell = int(CELL * picture.width)
    strip = Rect(0, picture.height - cell, BITS * cell, picture.height)
    levels = on_host(picture.crop_and_resize(strip, 4 * BITS, 4))[2, 2::4, 1]
    return sum(1 << bit for bit, level in enumerate(levels) if level > 127)
