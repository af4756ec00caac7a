"""Maps HDR and wide-gamut video to the SDR BT.709 colours that the model was trained on.

HDR's reference white (203 cd/m², ITU-R BT.2408) becomes SDR's white. Brighter light is rolled off.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Pixels
from avpdn_stream.video.pictures.layout import Layout

WHITE_NITS, HLG_PEAK_NITS, HLG_GAMMA, SDR_GAMMA = 203, 1000, 1.2, 2.4
KNEE = 0.85  # Light below this share of white is left as it is.
_STEPS = 4096  # The table of light has this many signal levels.
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


@cache
def _light_of_level(transfer: str) -> NDArray[np.float32]:
    """These are the curves of ITU-R BT.2100. PQ gives a display's light, and HLG the scene's."""
    signal = np.linspace(0, 1, _STEPS)
    if transfer == "pq":
        root = signal ** (1 / 78.84375)
        light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        light *= 10000 / WHITE_NITS
    elif transfer == "hlg":
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, bright)
    else:
        light = signal**SDR_GAMMA
    return light.astype(np.float32)


@cache
def _sdr_level_of_light() -> NDArray[np.uint8]:
    return (255 * np.linspace(0, 1, 1 << 16) ** (1 / SDR_GAMMA)).round().astype(np.uint8)


def to_sdr(yuv: NDArray[Any], to_rgb: NDArray[Any], layout: Layout) -> Pixels:
    """`to_rgb` is the affine map from these samples to R'G'B' levels from 0 to 255."""
    levels: Any = cv2.transform(yuv.astype(np.uint16, copy=False), to_rgb * (_STEPS - 1) / 255)
    light: Any = _light_of_level(layout.transfer).take(levels, mode="clip")
    if layout.transfer == "hlg":
        gain = cv2.transform(light, _LUMINANCE) ** (HLG_GAMMA - 1) * (HLG_PEAK_NITS / WHITE_NITS)
        light *= gain[..., None]
    if layout.wide_gamut:
        light = cv2.transform(light, _TO_BT709)
    if layout.transfer != "sdr":  # All three channels are scaled alike, so that the hue stays.
        peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(KNEE)
        rolled_off = 1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)
        light *= (rolled_off / peak)[..., None]
    return _sdr_level_of_light().take((light.clip(0, 1) * 65535 + 0.5).astype(np.uint16))
