"""Remakes the README's picture: the synthetic clip's best confirmed box, by the shipped weights."""

from pathlib import Path

from avpdn_stream import Pipeline
from avpdn_stream.video.synthetic import synthetic_clip


def main() -> None:
    results = Pipeline(synthetic_clip(), pixels=True)
    confirmed = (result for result in results if any(box.confirmed for box in result.boxes))
    picture = max(confirmed, key=lambda result: result.boxes[0].score).draw()
    picture.thumbnail((640, 640))
    picture.save(Path(__file__).with_name("result.jpg"), quality=85, optimize=True)


if __name__ == "__main__":
    main()
