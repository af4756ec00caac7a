"""A camera's clip with the frame number drawn into each picture, as black and white cells."""

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.cache import cached
from avpdn_stream.core.picture import on_host
from avpdn_stream.video.synthetic import synthetic_frames
from tests.clips import LOW_DELAY, write_clip

FRAMES, BITS = 100, 7
CELL = 1 / 40  # of the frame's width; the cells start at the bottom left corner


def numbered_clip(width, height, megabits):
    def make(path):
        pictures, cell = list(synthetic_frames(width, height, FRAMES, grain=8)), int(CELL * width)
        for number, pixels in enumerate(pictures):
            for bit in range(BITS):
                pixels[-cell:, bit * cell : (bit + 1) * cell] = 255 * (number >> bit & 1)
        rate = {"maxrate": f"{megabits}M", "bufsize": f"{megabits / 2}M", "g": "25"}
        write_clip(path, pictures=pictures, matrix="bt709", options=LOW_DELAY | rate)

    return cached("numbered.mp4", (width, height, megabits), make)


def read_number(picture):
    cell = int(CELL * picture.width)
    strip = Rect(0, picture.height - cell, BITS * cell, picture.height)
    levels = on_host(picture.crop_and_resize(strip, 4 * BITS, 4))[2, 2::4, 1]
    return sum(1 << bit for bit, level in enumerate(levels) if level > 127)
