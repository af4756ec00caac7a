"""Whether `run`, `report` and `export` keep their pace and memory on ten times the input."""

import json
import shutil
import tempfile
from pathlib import Path

from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import describe_machine, time_run
from bench.archive import SIZE, timed

SIGHTING_EVERY = 1500  # frames: one a minute, of ten seconds


def write_records(path, count):
    frame = {"feed": "0", "width": 720, "height": 576, "roi": [216, 0, 706, 576]}
    with path.open("w") as file:
        for index in range(count):
            track, age = divmod(index, SIGHTING_EVERY)
            box = {"xyxy": [400, 200, 500, 300], "score": 0.5 + index * 7 % 400 / 1000}
            box |= {"label": "polyp", "track_id": track + 1, "confirmed": age >= 5}
            record = {"frame": index, "time_s": index / 25, "boxes": [box] * (age < 250)}
            print(json.dumps(frame | record), file=file)


def main(folder):
    print(describe_machine())
    time_run(recording(*SIZE, 100))  # converts the weights
    for minutes in (2, 20):
        run = time_run(recording(*SIZE, minutes * 1500))
        print(f"run, {minutes} min: {1000 / run.frames_per_s:.2f} ms a frame, {run.peak_mb:.0f} MB")
    records, out = folder / "boxes.jsonl", folder / "out"
    for count in (45_000, 450_000):
        write_records(records, count)
        seconds = {"report": timed("report", records, "--no-pictures", "--overwrite")}
        for kind in ("coco", "yolo", "mot", "csv"):
            seconds[kind] = timed("export", records, "--format", kind, "--out", out)
            shutil.rmtree(out) if out.is_dir() else out.unlink()
        print(count, "records, µs each:", {k: round(1e6 * s / count) for k, s in seconds.items()})
    write_records(records, 90_000)
    seconds = timed("report", records, "--overwrite", "--source", recording(*SIZE, 90_000))
    megabytes = records.with_suffix(".html").stat().st_size / 1e6
    print(f"report of an hour, with 60 pictures: {seconds:.1f} s, {megabytes:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
