"""HDR video gives the boxes and colours of the same video in SDR."""

import av
import numpy as np
import pytest

from tests.clips import decode
from tests.marker import assert_on_marker, marker_pipeline, screen

TRANSFER_TAGS = {"pq": 16, "hlg": 18, "sdr": 14}
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
LUMA = np.array([0.2627, 0.6780, 0.0593])


def signal_of(pixels, transfer, white_nits):
    """SDR placed in an HDR signal, by the formulas of ITU-R BT.2100."""
    light = (pixels / 255) ** 2.4 @ np.transpose(BT709_TO_BT2020)
    if transfer == "pq":
        power = (light * white_nits / 10000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    if transfer == "hlg":
        light *= white_nits / 1000
        scene = light * ((light @ LUMA).clip(1e-9) ** (-0.2 / 1.2))[..., None]
        bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    return light ** (1 / 2.4)


def write_hdr(path, pictures, transfer, white_nits=203):
    options = {"preset": "ultrafast", "x265-params": "log-level=none:lossless=1"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx265", 25, options)
        context = stream.codec_context
        context.height, context.width = pictures[0].shape[:2]
        context.pix_fmt, context.color_range = "yuv420p10le", 1
        context.colorspace, context.color_primaries = 9, 9
        context.color_trc = TRANSFER_TAGS[transfer]
        for pixels in pictures:
            rgb = signal_of(pixels, transfer, white_nits)
            luma = rgb @ LUMA
            chroma = (rgb[..., 2] - luma) / 1.8814, (rgb[..., 0] - luma) / 1.4746
            halved = (each.reshape(len(luma) // 2, 2, -1, 2).mean((1, 3)) for each in chroma)
            frame = av.VideoFrame(context.width, context.height, "yuv420p10le")
            planes = (64 + 876 * luma, *(512 + 896 * each for each in halved))
            for plane, samples in zip(frame.planes, planes, strict=True):
                np.ndarray(samples.shape, "u2", plane, 0, (plane.line_size, 2))[:] = samples.round()
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("transfer", TRANSFER_TAGS)
def test_the_same_boxes_and_normal_colours(tmp_path, transfer):
    path = write_hdr(tmp_path / "a.mp4", [screen(index) for index in range(4)], transfer)
    results = list(marker_pipeline(path, pixels=True, annotate=tmp_path / "out.mp4"))
    assert_on_marker(results)
    tissue = np.s_[110:160, 200:280]
    assert np.abs(results[0].pixels().astype(int) - screen(0))[tissue].mean() < 1.5
    (annotated, *_) = decode(tmp_path / "out.mp4")
    assert annotated.color_trc not in (16, 18)
    assert np.abs(annotated.to_ndarray(format="rgb24").astype(int) - screen(0))[tissue].mean() < 5


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_light_above_white_keeps_its_hue(tmp_path, transfer):
    pink = np.full((64, 64, 3), (230, 120, 100), np.uint8)
    (result,) = marker_pipeline(write_hdr(tmp_path / "a.mp4", [pink], transfer, 800), pixels=True)
    np.testing.assert_allclose(result.pixels()[32, 32], pink[0, 0] * (255 / 230), atol=5)
