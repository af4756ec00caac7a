"""Recorders' screens with made-up names on them, and where on each the names and tissue are."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from avpdn_stream.core.boxes import Rect
from avpdn_stream.video.synthetic import synthetic_frames

WIDTH, HEIGHT = 640, 360
AREA = Rect(200, 0, 620, 360)
NAME = "TESTPERSON, Anna"


@cache
def _walls():
    return [frame[45:225, 180:430] for frame in synthetic_frames(480, 270, 60)]


def tissue(index):
    return _walls()[abs((index + 59) % 118 - 59)]


def room(index=0):
    """Blotches of cool colours, which no colon has."""
    blotches = np.random.default_rng(index).integers((30, 90, 90), (110, 230, 230), (9, 12, 3))
    return cv2.resize(blotches.astype(np.uint8), (240, 180), interpolation=cv2.INTER_CUBIC)


@dataclass(frozen=True)
class Screen:
    panel: str = "black"  # Also "beige", "gradient" or "noisy".
    opening: str = "octagon"  # Also "round" or "square".
    backdrop: bool = False  # The panel also fills the corners of the picture area.
    inset: Rect | None = None  # It shows a second moving picture.
    texts: tuple = ()  # Each has a place, a size and a colour.
    clock: tuple | None = None
    logo: tuple | None = None

    @property
    def field(self):
        image, (x1, y1, x2, y2), cut = Image.new("1", (WIDTH, HEIGHT)), AREA, 62
        pen = ImageDraw.Draw(image)
        if self.opening == "round":
            pen.ellipse((x1, y1 - 30, x2 - 1, y2 + 29), 1)
        else:
            cut *= self.opening == "octagon"
            half = [(x1 + cut, y1), (x2 - 1 - cut, y1), (x2 - 1, y1 + cut), (x2 - 1, y2 - cut)]
            pen.polygon(half + [(x1 + x2 - 1 - x, y1 + y2 - y) for x, y in half], 1)
        return np.asarray(image)

    def draw(self, index, picture=None):
        """Returns the frame, and a mask of all on it that could identify somebody."""
        pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        panel = self._panel(index)
        pixels[:, : WIDTH if self.backdrop else AREA.x1] = panel[
            :, : WIDTH if self.backdrop else AREA.x1
        ]
        placed = np.zeros_like(pixels)
        picture = tissue(index) if picture is None else picture
        placed[:, AREA.x1 : AREA.x2] = cv2.resize(picture, (AREA.width, AREA.height))
        pixels[self.field] = placed[self.field]
        image, secret = Image.fromarray(pixels), Image.new("L", (WIDTH, HEIGHT))
        if self.inset:
            size = self.inset.width, self.inset.height
            image.paste(Image.fromarray(cv2.resize(room(index), size)), self.inset[:2])
            secret.paste(255, self.inset)
        lines = [((8, 20), 16, "white", NAME), *((*each, NAME) for each in self.texts)]
        if self.clock:
            lines.append((*self.clock, f"10:41:{index * 7 % 60:02}"))
        for pen, ink in ((ImageDraw.Draw(image), None), (ImageDraw.Draw(secret), 255)):
            for place, size, colour, text in lines:
                pen.text(place, text, ink or colour, ImageFont.load_default(size))
            if self.logo:
                pen.regular_polygon((*self.logo, 13), 3, fill=ink or "#20a0e0")
        return np.array(image), np.asarray(secret) > 100

    def _panel(self, index):
        ramp = np.linspace(0, 1, HEIGHT)[:, None, None] + np.zeros((1, WIDTH, 1))
        noise = np.random.default_rng(index).normal(0, 6, (HEIGHT, WIDTH, 1))
        return {
            "black": 0 * ramp,
            "beige": 0 * ramp + (225, 205, 170),
            "gradient": (20, 40, 90) + ramp * (120, 90, 110),
            "noisy": noise + np.array((110, 95, 85)),
        }[self.panel].clip(0, 255)


SCREENS = {
    "beige panel": Screen("beige", texts=(((120, 150), 14, "black"),)),
    "gradient panel": Screen("gradient", "square", clock=((110, 300), 20, "yellow")),
    "noisy panel": Screen("noisy", "round"),
    "beige backdrop": Screen("beige", "round", True, texts=(((190, 2), 12, "black"),)),
    "gradient backdrop": Screen("gradient", backdrop=True, texts=(((520, 340), 13, "white"),)),
    "touching inset": Screen(inset=Rect(60, 220, 200, 340)),
    "inset beside a round one": Screen(opening="round", inset=Rect(70, 130, 204, 240)),
    "overlapping inset": Screen(inset=Rect(130, 230, 310, 360)),
    "inset across a panel's edge": Screen("gradient", "round", inset=Rect(100, 235, 270, 350)),
    "inset in the picture": Screen(opening="square", inset=Rect(490, 12, 608, 110)),
    "corners": Screen(
        opening="round",
        texts=(((200, 2), 11, "white"), ((200, 16), 11, "white"), ((520, 344), 12, "lime")),
        clock=((565, 4), 13, "white"),
    ),
    "on the tissue": Screen(
        texts=(((250, 40), 11, "white"), ((230, 290), 30, "cyan"), ((440, 90), 15, "black")),
        clock=((520, 250), 16, "yellow"),
    ),
}


def shown_by(picture):
    """The pixels of the frame that a safe picture shows."""
    shown, (x1, y1, x2, y2) = np.zeros((HEIGHT, WIDTH), bool), picture.area
    shown[y1:y2, x1:x2] = picture.pixels.any(2)
    return shown
