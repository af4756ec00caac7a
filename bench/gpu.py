"""The GPU tests, then the benchmark and its peers, in eight minutes: `python -m bench.gpu`."""

import ctypes.util
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import click

from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import describe_machine
from avpdn_stream.core.devices import choose_device
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.tables import aligned
from bench.peers import ENVIRONMENT, ROOT

LEAST_S = 5  # No step is started with less time than this.


class Step(NamedTuple):
    name: str
    most_s: int
    needs: tuple[str, ...]
    arguments: tuple[object, ...]  # They follow `python -m`.


def steps(device, out):
    """The most wanted come first. Each may also use the time that those before it left over."""
    bench = ("avpdn_stream", "bench", "--device", device, "--overwrite")
    peers = ("bench.peers", "--device", device, "--rounds", 1)
    if device == "cpu":
        clip, host, engine = recording(160, 90, 1, 50), ("--frames", 800), ("openvino",)
        bench += ("--engine=eager", "--seconds=0.02", "--repeats=1", "--batch=1", "--feeds=1")
        r50, lite, peers = ("--preset", "avpdn-nano"), (clip,), (*peers, clip)
        tests = ("tests/engine/test_gpu_path_on_cpu.py", "-k", "own_stream or relus or hazard")
    else:
        bench, host, engine = (*bench, "--seconds=0.5"), ("--frames", 16_000), ()
        r50, lite = ("--preset", "avpdn-r50"), ("--feeds", 1, "--feeds", 8)
        tests = ("-m", "gpu", "tests/engine/test_gpu.py")

    def network(name, most_s, needs):
        return Step(name, most_s, needs, ("bench.networks", name, device))

    def peer(name, needs):
        arguments = (*peers, "--peer", name, "--out", out / f"{name}.json")
        return Step(name, 30, ("av", *engine, needs), arguments)

    return [
        Step("tests", 100, ("pytest",), ("pytest", "-q", *tests)),
        Step("avpdn-r50", 50, (), (*bench, *r50, "--model-only", "--out", out / "avpdn-r50")),
        Step("avpdn-lite", 90, (), (*bench, *lite, "--out", out / "avpdn-lite")),
        Step("host", 20, ("av",), ("bench.host", *host, "--repeats", 1)),
        network("attention", 35, ("triton",)),
        network("folded-relus", 20, ()),
        network("rtdetr", 25, ("transformers",)),
        network("rtdetr-compiled", 110, ("transformers",)),
        peer("baseline", "transformers"),
        peer("yolo", "ultralytics"),
        network("ours-compiled", 30, ("triton",)),
    ]


def is_installed(name):
    return (ENVIRONMENT / "ready").exists() if name == "ultralytics" else bool(find_spec(name))


def run(step, log, seconds):
    command = [sys.executable, "-m", *map(str, step.arguments)]
    options = {"stderr": subprocess.STDOUT, "cwd": ROOT, "start_new_session": True}
    if step.arguments[1:] == ("attention", "cpu"):
        options["env"] = os.environ | {"TRITON_INTERPRET": "1"}
    with log.open("w") as file, subprocess.Popen(command, stdout=file, **options) as process:
        try:
            return "failed" if process.wait(seconds) else "done"
        except subprocess.TimeoutExpired:
            return "stopped: out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Compilers leave workers behind.


@click.command()
@click.option("--out", type=Path, default="gpu-results", show_default=True, help="A new folder.")
@click.option("--minutes", default=8.0, show_default=True)
@click.option("--rehearse", is_flag=True, help="Run every step on the CPU, at small sizes.")
@click.option("--step", "only", multiple=True, help="Run only this step. Repeatable.")
def main(out, minutes, rehearse, only):
    """Each step's output is in OUT/NAME.txt as it comes, and summary.json says how each ended."""
    deadline = time.monotonic() + 60 * minutes - LEAST_S
    try:
        device = choose_device("cpu" if rehearse else "cuda").name
        (out := out.absolute()).mkdir(parents=True)
    except (AvpdnError, OSError) as error:
        raise click.ClickException(str(error)) from error
    paths = filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))  # It may not be installed.
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    found = {
        "PyAV": find_spec("av"),
        "DALI": find_spec("nvidia") and find_spec("nvidia.dali"),
        "libnvcuvid": ctypes.util.find_library("nvcuvid"),
    }
    missing, outcomes = [name for name, there in found.items() if not there], {}
    summary = {"machine": describe_machine(device), "missing": missing, "steps": outcomes}
    pending = []
    for step in steps(device, out):
        if only and step.name not in only:
            continue
        if lacking := [name for name in step.needs if not is_installed(name)]:
            outcomes[step.name] = f"left out: needs {' and '.join(lacking)}"
        else:
            pending.append(step)
    while pending:
        step, left_s = pending.pop(0), deadline - time.monotonic()
        seconds = min(left_s, max(step.most_s, left_s - sum(later.most_s for later in pending)))
        log, enough = out / f"{step.name}.txt", seconds >= LEAST_S
        outcomes[step.name] = run(step, log, seconds) if enough else "left out: no time"
        (out / "summary.json").write_text(json.dumps(summary, indent=2))
        click.echo(f"== {step.name}: {outcomes[step.name]}")
        click.echo(log.read_text()[-2500:] if enough else "")
    click.echo(aligned([*outcomes.items(), *((name, "not installed") for name in missing)]))
    sys.exit(
        "failed" in outcomes.values() or outcomes.get("tests", "done") != "done" or not outcomes
    )


if __name__ == "__main__":
    main()
