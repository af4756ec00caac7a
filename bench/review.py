"""How soon `review` opens a study of 200 recordings, and plays a sighting in an hour of 1080p.

The recordings are links to one synthetic hour of H.264, with planted sightings. An argument sets
its megabits per second. The default of 2 takes 0.9 GB on the disk while this runs.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import describe_machine
from avpdn_stream.core.boxes import Box, Rect
from avpdn_stream.core.files import fingerprint
from avpdn_stream.core.records import Result
from avpdn_stream.core.run_file import RunFile, run_file_of

RECORDINGS, FRAMES, RATE = 200, 90_000, 25
SIGHTINGS, SIGHTING_FRAMES = 300, 60
PERIOD = FRAMES // SIGHTINGS

# Gives the seconds from an action until the page has shown `count` frames of that sighting.
TIME_TO_PLAY = """([action, first, count]) => new Promise((resolve) => {
    const began = performance.now(), shown = new Set();
    new MutationObserver((_, observer) => {
        const frame = stage.dataset.frame;
        if (frame && frame >= first && frame < first + 1000) shown.add(frame);
        if (shown.size >= count) resolve((performance.now() - began) / 1000), observer.disconnect();
    }).observe(stage, { attributes: true });
    if (action.startsWith("#")) location.hash = action;
    else document.getElementById(action).click();
})"""


def start_of(sighting):
    """The starts fall at all distances from a keyframe."""
    return sighting * PERIOD + sighting * 7 % 50


def write_study(folder, video):
    first = folder / "0.mp4.jsonl"
    with first.open("w") as file:
        for frame in range(FRAMES):
            sighting = frame // PERIOD
            box = Box((900.0, 400.0, 1100.0, 600.0), 0.9, "polyp", sighting, True)
            result = Result(
                feed="0",
                frame=frame,
                time_s=frame / RATE,
                width=1920,
                height=1080,
                roi=Rect(550, 0, 1900, 1080),
                boxes=[box] if 0 <= frame - start_of(sighting) < SIGHTING_FRAMES else [],
                scene="inside",
            )
            file.write(json.dumps(result.record()) + "\n")
    source = {"feed": "0", "source": str(video), "path": str(video), "sightings": SIGHTINGS}
    run = RunFile(
        status="complete",
        records=FRAMES,
        bytes=first.stat().st_size,
        sources=[source | {"fingerprint": fingerprint(video)}],
        engine="none",
        precision="none",
        device="cpu",
        weights={"name": "none", "sha256": ""},
        settings={"threshold": 0.5, "alert_threshold": 0.5},
    )
    rows = ["file,status,duration_s,attention"]
    for number in range(RECORDINGS):
        results = folder / f"{number}.mp4.jsonl"
        if number:
            os.link(first, results)
        run.write(run_file_of(results))
        rows.append(f"{number}.mp4,complete,{FRAMES / RATE},")
    (folder / "summary.csv").write_text("\n".join(rows))


def measure(folder, page):
    began = time.perf_counter()
    arguments = [sys.executable, "-m", "avpdn_stream", "review", folder, "--reviewer", "bench"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as command:
        try:
            page.goto(re.search(r"http://\S+", command.stderr.readline())[0])
            page.wait_for_selector(f"tbody tr:nth-child({RECORDINGS})", state="attached")
            print(f"command to a list of {RECORDINGS}: {time.perf_counter() - began:.2f} s")
            time.sleep(3)  # The doctor looks at the list.
            for number, which in ((0, "the next recording to judge"), (100, "any other recording")):
                page.evaluate("location.hash = ''")
                page.wait_for_selector("#study")
                seconds = page.evaluate(TIME_TO_PLAY, [f"#{number}", 0, 2])
                print(f"opening {which}, until its first sighting plays: {seconds:.2f} s")
            waits = [
                page.evaluate(TIME_TO_PLAY, [f"sighting-{each}", start_of(each), 2])
                for each in range(SIGHTINGS - 1, 10, -29)
            ]
            middle, worst = statistics.median(waits), max(waits)
            print(f"click on a sighting until it plays: median {middle:.2f} s, worst {worst:.2f} s")
            page.keyboard.press("w")
            seconds = page.evaluate(TIME_TO_PLAY, ["boxes", start_of(38), 4 * RATE])
            print(f"whole recording: {4 * RATE / seconds:.1f} of {RATE} frames/s")
        finally:
            command.kill()


def main(megabits=2):
    print(describe_machine())
    video = recording(1920, 1080, int(megabits), FRAMES)
    try:
        with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
            write_study(Path(scratch), video)
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            measure(Path(scratch), browser.new_page(viewport={"width": 1920, "height": 1080}))
    finally:
        video.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
