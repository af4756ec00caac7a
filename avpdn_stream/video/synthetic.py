"""A drawn imitation of an endoscope's screen. It proves plumbing and speed, never accuracy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from avpdn_stream.core.boxes import Pixels, Rect
from avpdn_stream.core.cache import cached
from avpdn_stream.video.pictures.still import Still

RATE, CLIP_FRAMES = 25, 100
_SIDE, _VIEW = 720, 520  # of the drawn wall, and of the part of it in view
_POLYP = (400, 375, 62)  # centre and radius on the wall


def _draw_wall() -> Image.Image:
    from scipy import ndimage  # It is slow to import, and a run that has the clip needs none.

    random = np.random.default_rng(0)

    def clouds(blur: float) -> NDArray[np.float64]:
        field = ndimage.gaussian_filter(random.normal(size=(_SIDE, _SIDE)), blur)
        return field / field.std()

    y, x = np.mgrid[:_SIDE, :_SIDE]
    centre_x, centre_y, radius = _POLYP
    distance = np.hypot(x - centre_x, (y - centre_y) * 1.1) / radius
    dome = np.sqrt((1 - distance**2).clip(0))
    inside = (4 * dome).clip(0, 1)
    shadow = np.exp(-((np.hypot(x - centre_x - 6, y - centre_y - 8) / (1.15 * radius)) ** 6))
    lumen = np.exp(-((np.hypot(x - 215, y - 235) / 120) ** 2))
    wall = (0.85 + 0.03 * clouds(30)) * (1 - 0.75 * lumen) * (1 - 0.55 * shadow)
    light = wall * (1 - inside) + (0.6 + 0.45 * dome + 0.025 * clouds(1.5)) * inside
    vessels = np.exp(-((clouds(13) / 0.07) ** 2)) * (1 - inside)
    colour = np.array([232, 142, 112]) - vessels[..., None] * [14, 30, 24]
    colour += inside[..., None] * [4, -14, -4]
    glint = np.exp(-((np.hypot(x - centre_x + 14, y - centre_y + 16) / 6) ** 2)) * (2 + clouds(1.5))
    rgb = colour * light[..., None] + 130 * glint.clip(0)[..., None]
    return Image.fromarray(rgb.clip(0, 255).astype(np.uint8))


def picture_area(width: int, height: int) -> Rect:
    """Where `synthetic_frames` puts the picture: off centre, beside a text panel."""
    return Rect(round(0.3 * width), 0, round(0.98 * width), height).on_even_pixels(width, height)


def synthetic_frames(width: int, height: int, count: int, *, grain: int = 0) -> Iterator[Pixels]:
    """A view that sways over a wall with one bump. `grain` is sensor noise, in levels."""
    wall, area = _draw_wall(), picture_area(width, height)
    screen = Image.new("RGB", (width, height))
    text = "SYNTHETIC\nNot a patient"
    ImageDraw.Draw(screen).text((width // 40, height // 20), text, font_size=max(8, width // 40))
    octagon = Image.new("L", (area.width, area.height))
    cut, right, bottom = area.height // 6, area.width, area.height
    corners = [(cut, 0), (right - cut, 0), (right, cut), (right, bottom - cut)]
    ImageDraw.Draw(octagon).polygon(corners + [(right - x, bottom - y) for x, y in corners], 255)
    random = np.random.default_rng(1)
    for index in range(count):
        left, top = 100 + 90 * np.sin(index / 17), 100 + 70 * np.sin(index / 11)
        window = (left, top, left + _VIEW, top + _VIEW)
        view = wall.resize(octagon.size, Image.Resampling.BILINEAR, window)
        if grain:
            noise = random.integers(-grain, grain + 1, (bottom, right, 1), np.int16)
            view = Image.fromarray((np.asarray(view) + noise).clip(0, 255).astype(np.uint8))
        screen.paste(view, area[:2], octagon)
        yield np.array(screen)


def sample_pictures(side: int) -> list[Pixels]:
    """Five different ones, which is not a size that a graph is captured for."""
    frames = list(synthetic_frames(480, 270, 50))[::10]
    return [Still(frame).crop_and_resize(picture_area(480, 270), side, side) for frame in frames]


def write_synthetic_clip(
    path: Path,
    *,
    width: int = 960,
    height: int = 540,
    frames: int = CLIP_FRAMES,
    bit_rate: int = 2_000_000,
) -> None:
    """H.264 in BT.709, with enough grain to use up the bit rate as a real recording does."""
    import av  # not at the top: the frames above also serve machines without PyAV

    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast", "g": "50"})
        codec = stream.codec_context
        codec.width, codec.height, codec.bit_rate, codec.colorspace = width, height, bit_rate, 1
        for pixels in synthetic_frames(width, height, frames, grain=8):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="itu709")))
        container.mux(stream.encode())


def synthetic_clip() -> Path:
    """Four seconds of it, made on first use."""
    return cached("synthetic.mp4", Path(__file__).read_bytes(), write_synthetic_clip)
