"""Two feeds whose server is killed or frozen 20 times: `python -m bench.soak [MINUTES]`."""

import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from avpdn_stream.benchmark.timing import describe_machine
from bench.command import run_file, started, wait_for
from bench.numbered import numbered_clip
from bench.rtsp_server import Camera, RtspServer, free_port

OUTAGES = 20
OUTAGE_S = (1, 2, 5, 12, 4)  # in turn
FEEDS = ("room1", "room2")


def interrupt(server, number, outputs):
    """Seconds from the server's return until every feed has a new record."""
    kill = number % 2 == 0
    server.kill() if kill else server.freeze()
    time.sleep(OUTAGE_S[number % len(OUTAGE_S)])
    sizes, returned = [path.stat().st_size for path in outputs], time.monotonic()
    server.start() if kill else server.thaw()
    wait_for(lambda: all(p.stat().st_size > size for p, size in zip(outputs, sizes, strict=True)))
    return time.monotonic() - returned


def main(minutes):
    print(describe_machine())
    clip = numbered_clip(1280, 720, 4)
    with (
        tempfile.TemporaryDirectory() as folder,
        RtspServer(Path(folder)) as server,
        Camera(server, FEEDS[0], clip),
        Camera(server, FEEDS[1], clip),
        started(
            *("run", *(f"{name}={server.url(name)}" for name in FEEDS)),
            *("--out", f"{folder}/{{feed}}.jsonl", "--events", f"{folder}/events.jsonl"),
            *("--view", free_port(), "--metrics-port", free_port()),
        ) as run,
    ):
        outputs, process = (
            [Path(folder, f"{name}.jsonl") for name in FEEDS],
            psutil.Process(run.pid),
        )
        wait_for(lambda: all(path.exists() and path.stat().st_size for path in outputs))
        began = time.monotonic()
        for number in range(OUTAGES):
            back_s = interrupt(server, number, outputs)
            time.sleep(max(2, began + (number + 1) * minutes * 60 / OUTAGES - time.monotonic()))
            print(
                f"outage {number + 1}: back in {back_s:.2f} s, "
                f"{process.memory_info().rss / 2**20:.0f} MB, {process.num_threads()} threads, "
                f"{process.num_fds()} descriptors",
                flush=True,
            )
        run.send_signal(signal.SIGINT)
        print(*run.communicate()[1].splitlines()[-len(FEEDS) :], sep="\n")
        for frames in (run_file(path)["frames"] for path in outputs):
            print(frames)
            assert frames["decoded"] == frames["processed"] + frames["dropped"]


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20)
