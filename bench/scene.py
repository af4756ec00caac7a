"""How often `scene` is right on real pictures: `python -m bench.scene DATA [--weights NAME]`.

DATA holds the folders that the shipped recipes name. Only their `val` splits are read.
"""

from collections import Counter
from pathlib import Path

import click
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from avpdn_stream import Detector, Settings
from avpdn_stream.core.tables import aligned
from avpdn_stream.datasets.opening import open_data_set
from avpdn_stream.model.architecture import SCENES

COLON = (
    "polypgen-stills",
    "polypgen-sequences",
    "polypgen-negatives",
    "kvasir-seg",
    "cvc-clinicdb",
)


def pictures(folder):
    clips = (clip for clip in open_data_set(folder, polyp_free=True).clips if clip.split == "val")
    return [Image.fromarray(each.still().pixels) for clip in clips for each in clip.examples()]


def through_a_scope(image):
    opening = Image.new("L", (480, 480))
    ImageDraw.Draw(opening).regular_polygon((240, 240, 280), 8, fill=255)
    soft = image.resize(opening.size).filter(ImageFilter.GaussianBlur(1.5))
    return Image.composite(soft, Image.new("RGB", opening.size), opening)


def blurred(image):
    return image.filter(ImageFilter.GaussianBlur(image.width / 40))


def dark(image):
    return ImageEnhance.Brightness(image).enhance(0.2)


def red_out(image):
    return Image.blend(blurred(image), Image.new("RGB", image.size, (190, 50, 35)), 0.8)


@click.command()
@click.argument("data", type=Path)
@click.option("--weights", default="avpdn-lite", show_default=True)
def main(data, weights):
    detector, photographs = Detector(Settings(weights=weights)), pictures(data / "everyday-photos")
    colon = [image for name in COLON for image in pictures(data / name)]
    sets = {
        "colon": colon,
        **{f"colon, {f.__name__}": map(f, colon[::8]) for f in (blurred, dark, red_out)},
        "photographs": photographs,
        "photographs, through a scope": map(through_a_scope, photographs),
    }
    rows = [["", "pictures", *SCENES, "with a box"]]
    for name, images in sets.items():
        results = [(each.scene, bool(each.boxes)) for each in detector.examine_many(images)]
        scenes, boxed = Counter(scene for scene, _ in results), sum(box for _, box in results)
        counts = len(results), *(scenes[scene] for scene in SCENES), boxed
        rows.append([name, *map(str, counts)])
    click.echo(aligned(rows))


if __name__ == "__main__":
    main()
