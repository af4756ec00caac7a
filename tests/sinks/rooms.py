"""Live feeds that a test can switch, and a log of all that the page shows of them."""

import time
from itertools import count

from avpdn_stream.core.records import Result
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.sources.base import Source
from tests.marker import screen

GREY_STEP = 40


class Room(Source):
    """A grey patch in the middle of its pictures tells the patient. With None it has no signal."""

    live, interval_s = True, 0.1

    def __init__(self, patient=None, *, polyp=False, frozen=False, trouble=None):
        super().__init__("a test room", "test")
        self.patient, self.polyp, self.frozen, self.trouble = patient, polyp, frozen, trouble
        self.scene = "inside"

    def frames(self, stop, wanted=None):
        began, numbers = time.monotonic(), count()
        while not stop.wait(self.interval_s):
            if patient := self.patient:
                number, now = next(numbers), time.monotonic()
                pixels = screen(0 if self.frozen else number, marked=self.polyp)
                pixels[140:175, 150:280] = GREY_STEP * patient
                yield Result.of(Still(pixels), number, now - began, arrived=now)


# After every change to the page or to a canvas, this notes each room's state and patient.
WATCH = f"""
seen = {{}};
const look = () => document.querySelectorAll("section").forEach((section) => {{
  const canvas = section.querySelector("canvas");
  let patient = null;
  if (canvas.width && canvas.checkVisibility({{ visibilityProperty: true }})) {{
    const [x, y] = [0.5 * canvas.width, 0.88 * canvas.height];
    patient = Math.round(canvas.getContext("2d").getImageData(x, y, 1, 1).data[0] / {GREY_STEP});
  }}
  const now = [section.querySelector(".state").textContent, patient];
  const log = (seen[section.querySelector("h2").textContent] ??= []);
  if (String(log.at(-1)) !== String(now)) log.push(now);
}});
const changes = {{ subtree: true, childList: true, attributes: true }};
new MutationObserver(look).observe(document, changes);
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...all) {{
  draw.apply(this, all);
  queueMicrotask(look);
}};
"""


def seen(page):
    """The (state, patient) pairs that each room has shown since the last call, in order."""
    logs = page.evaluate("() => { const all = seen; seen = {}; return all; }")
    return {name: [tuple(pair) for pair in log] for name, log in logs.items()}


def pictured(log):
    """The pairs that have a picture, or whose state claims one."""
    return {pair for pair in log if pair not in (("NO SIGNAL", None), ("STOPPED", None))}
