"""`share --video` on 1080p: its speed against the video's own, and its memory at two lengths."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import describe_machine
from avpdn_stream.video.synthetic import RATE
from bench.command import COMMAND, avpdn

LENGTHS = (100, 500)  # These are counts of frames.


def main(folder):
    print(describe_machine())
    for frames in LENGTHS:
        results, out = folder / f"{frames}.jsonl", folder / f"copy{frames}"
        done = avpdn("run", recording(frames=frames), "--out", results)
        assert done.returncode == 0, done.stderr
        inside = sum(json.loads(line)["scene"] == "inside" for line in results.open())
        began = time.perf_counter()
        command = [*COMMAND, "share", results, "--video", "--out", out]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            log = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
        taken_s = time.perf_counter() - began
        assert status == 0 and f"{frames} frames are masked" in log, log
        print(
            f"{frames / RATE:.0f} s of video ({inside} frames recorded as inside): "
            f"{taken_s:.1f} s with start-up and report, {frames / RATE / taken_s:.2f}x real time, "
            f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, peak {usage.ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
