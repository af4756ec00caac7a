"""A batch of 200 short recordings: its speed, and its records after five kills at random."""

import random
import shutil
import tempfile
import time
from pathlib import Path

from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import describe_machine
from bench.command import avpdn, started

RECORDINGS, FRAMES, KILLS = 200, 25, 5
SIZE = (720, 576, 3)


def timed(*arguments):
    began = time.perf_counter()
    done = avpdn(*arguments)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began


def results(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*.jsonl")}


def main(folder):
    print(describe_machine())
    short, long = recording(*SIZE, FRAMES), recording(*SIZE, RECORDINGS * FRAMES)
    archive, clean, killed = (folder / name for name in ("archive", "clean", "killed"))
    for number in range(RECORDINGS):
        (archive / str(number % 7)).mkdir(parents=True, exist_ok=True)
        shutil.copy(short, archive / str(number % 7) / f"{number}.mp4")
    timed("run", short, "--out", "-")  # converts the weights
    one_s = timed("run", long, "--out", folder / "long.jsonl")
    batch_s = timed("batch", archive, "--out-dir", clean)
    frames = RECORDINGS * FRAMES
    print(f"one recording {frames / one_s:.0f} frames/s, batch {frames / batch_s:.0f} frames/s")
    print(f"ratio {one_s / batch_s:.2f}, start-up included")
    chance = random.Random(0)
    for _ in range(KILLS):
        with started("batch", archive, "--out-dir", killed):
            time.sleep(chance.uniform(0.02, 0.2) * batch_s)
        print(f"killed with {len(results(killed)) // 2} begun")
    timed("batch", archive, "--out-dir", killed)
    assert results(killed) == results(clean)
    assert sum(data.count(b'"roi"') for data in results(clean).values()) == frames
    again_s = timed("batch", archive, "--out-dir", killed)
    print(f"the same records; a run with nothing left takes {again_s:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
