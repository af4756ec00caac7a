"""Trains the network of `render/text_finder.py` on random writing drawn over real frames.

    python -m avpdn_stream.training.text_finder OUT.safetensors DATA...

Each DATA folder has `images/NAME.jpg`, and a `train.txt` that lists the names.
"""

import string
import sys
from pathlib import Path
from random import Random

import cv2
import matplotlib
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from safetensors.numpy import save_file
from torch import nn

from avpdn_stream.core.boxes import Pixels
from avpdn_stream.render.text_finder import CELL, DEVIATION, LAYERS, MEAN

STEPS, BATCH, HEIGHT, WIDTH = 4000, 16, 64, 128
FRAMES_PER_SET, LINES = 220, 2500
ALPHABETS = (
    *(string.ascii_uppercase, string.ascii_uppercase, string.ascii_lowercase + "AEHKMSTÉüñ"),
    *(string.ascii_lowercase + "aeiounrst", string.digits * 2 + ":/-.", string.digits),
    "".join(map(chr, range(0x410, 0x450))),  # This is Cyrillic.
)
FONTS = ("DejaVuSans*", "DejaVuSerif*", "STIXGeneral*", "cm[bsrt]10*", "cm[st][st]10*")

random = Random(0)
chance, uniform, randint = random.random, random.uniform, random.randint


def load_backgrounds(folder: Path) -> list[Pixels]:
    """The middle right of some frames, since real writing stands at the left and in corners."""
    names = (folder / "train.txt").read_text().split()
    backgrounds = []
    for name in random.sample(names, min(FRAMES_PER_SET, len(names))):
        with Image.open(folder / "images" / f"{name}.jpg") as image:
            width, height = image.size
            part = (0.39 * width, 0.1 * height, 0.88 * width, 0.9 * height)
            side = random.choice((randint(140, 200), randint(200, 320)))
            size = side, round(1.4 * side)
            backgrounds.append(np.asarray(image.convert("RGB").resize(size, box=part)))
    return backgrounds


def draw_line(fonts: list[Path]) -> Pixels:
    """The opacity of one line of writing."""
    size = round(7 * 6.5 ** chance())
    coarse = size > 11 and chance() < 0.25  # Older processors have bitmap fonts.
    drawn = randint(10, min(size, 16)) if coarse else size
    image = Image.new("L", (16 * drawn, 2 * drawn))
    pen = ImageDraw.Draw(image)
    if chance() < 0.12:  # Random strokes in squares stand in for Chinese and Japanese.
        for left in range(0, randint(2, 7) * (drawn + 2), drawn + 2):
            for _ in range(randint(4, 9)):
                a, b, c = uniform(0, 0.4), uniform(0.6, 1), chance()
                ends = random.choice(((a, c, b, c), (c, a, c, b), (c, a, chance(), b)))
                stroke = np.multiply(ends, drawn - 1) + np.tile((left, 0), 2)
                pen.line(stroke.tolist(), 255, max(1, drawn // 11))
    else:
        path, alphabet = random.choice(fonts), random.choice(ALPHABETS)
        alphabet = alphabet if "DejaVu" in path.name or alphabet.isascii() else ALPHABETS[0]
        text = "".join(random.choices(alphabet + " " * (len(alphabet) // 12), k=randint(3, 14)))
        text = random.choice(string.ascii_uppercase) + text
        pen.fontmode = "1" if coarse else "L"
        pen.text((0, 0), text, 255, ImageFont.truetype(path, drawn))
    image = image.crop(image.getbbox())
    width, height = (side * size / drawn for side in image.size)
    stretch = random.choice((1, uniform(0.65, 1.3)))
    image = image.resize((max(1, round(width * stretch)), max(1, round(height))))
    return np.pad(np.asarray(image), 2)


def any_colour() -> NDArray[np.float32]:
    grey, vivid = [uniform(110, 255)] * 3, random.choices((0, 60, 200, 255), k=3)
    choices = ([255] * 3, [230] * 3, grey, grey, vivid, vivid, [uniform(0, 40)] * 3)
    return np.array(random.choice((*choices, [randint(0, 255) for _ in "rgb"])), np.float32)


def cut_patch(backgrounds: list[Pixels]) -> Pixels:
    """Of a few patches, it is the busiest, since glints are what looks like writing."""
    patches = []
    for frame in random.choices(backgrounds, k=random.choice((1, 2, 6))):
        top, left = randint(0, len(frame) - HEIGHT), randint(0, frame.shape[1] - WIDTH)
        patches.append(frame[top : top + HEIGHT, left : left + WIDTH])
    patch = max(patches, key=lambda each: np.count_nonzero(cv2.absdiff(each[2:], each[:-2]) > 50))
    return patch[:: random.choice((1, -1)), :: random.choice((1, -1))]


def make_example(backgrounds: list[Pixels], lines: list[Pixels]) -> tuple[Pixels, Pixels]:
    """A patch, and a mask of the writing on it."""
    patch = cut_patch(backgrounds) * np.float32(uniform(0.6, 1.25))
    label = np.zeros((HEIGHT, WIDTH), np.uint8)
    if chance() < 0.3:  # This is the field's border, or a banner.
        left, top, slant = randint(-60, 90), randint(-40, 50), random.choice((0, randint(-70, 70)))
        right, bottom = left + randint(40, 200), top + randint(20, 120)
        corners = [(left, top), (right, top), (right + slant, bottom), (left + slant, bottom)]
        colour = any_colour() if chance() < 0.4 else np.full(3, uniform(0, 25))
        cv2.fillPoly(patch, [np.array(corners)], colour.tolist())
    colour, outlined, top = any_colour(), chance() < 0.2, randint(-6, HEIGHT - 14)
    for line in random.choices(lines, k=random.choice((0, 0, 1, 1, 1, 2, 3))):
        left = randint(-line.shape[1] // 3, WIDTH - 30)
        alpha = line[max(0, -top) : max(0, HEIGHT - top), max(0, -left) : WIDTH - left]
        place = np.s_[max(0, top) :, max(0, left) :]
        under, top = patch[place][: len(alpha), : alpha.shape[1]], top + len(line) + randint(0, 10)
        if not alpha.size:
            continue
        if outlined:
            under *= 1 - cv2.dilate(alpha, np.ones((3, 3)))[..., None] / np.float32(255)
        change = (colour - under) * (alpha[..., None] * np.float32(min(1, uniform(0.6, 2)) / 255))
        if outlined or np.abs(change).max() > 25:
            under += change
            label[place][: len(alpha), : alpha.shape[1]] = 255
    pixels = patch.clip(0, 255).astype(np.uint8)
    if chance() < 0.3:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (3, 3), uniform(0.4, 0.8)))
    _, jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, randint(55, 100)))
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), label


def build_network() -> nn.Sequential:
    blocks, before = [], 3
    for channels, height, width, stride in LAYERS:
        padding = (height - stride) // 2, (width - stride) // 2
        block = nn.Sequential(nn.Conv2d(before, channels, (height, width), stride, padding))
        blocks.append(block.extend([nn.BatchNorm2d(channels), nn.ReLU()] if channels > 1 else []))
        before = channels
    return nn.Sequential(*blocks)


def save(network: nn.Sequential, out: Path) -> None:
    """Batch norm is folded in, and kernels are stored as [height, width, inputs, outputs]."""
    tensors = {}
    for number, block in enumerate(network.eval()):
        conv, *rest = block.children()
        fused = nn.utils.fuse_conv_bn_eval(conv, rest[0]) if rest else conv  # type: ignore[type-var, arg-type]
        weight, bias = (each.detach().half() for each in fused.parameters())
        tensors[f"{number}.weight"] = weight.permute(2, 3, 1, 0).contiguous().numpy()
        tensors[f"{number}.bias"] = bias.numpy()
    save_file(tensors, out)


def train(out: Path, folders: list[Path]) -> None:
    torch.manual_seed(0)
    font_folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [p for name in FONTS for p in sorted(font_folder.glob(name)) if "Display" not in p.name]
    backgrounds = [frame for folder in folders for frame in load_backgrounds(folder)]
    lines, network = [draw_line(fonts) for _ in range(LINES)], build_network()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, STEPS, pct_start=0.1)
    for step in range(STEPS):
        examples = [make_example(backgrounds, lines) for _ in range(BATCH)]
        pixels, labels = (torch.from_numpy(np.stack(each)) for each in zip(*examples, strict=True))
        with torch.autocast("cpu"):
            logits = network((pixels.permute(0, 3, 1, 2).float() - MEAN) / DEVIATION)
        covered = nn.functional.avg_pool2d(labels[:, None] / 255, CELL)
        loss = nn.functional.binary_cross_entropy_with_logits(logits.float(), covered)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    save(network, out)


if __name__ == "__main__":
    train(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
