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

from avpdn_stream.benchmark.timing import describe_machine
from avpdn_stream.core.devices import choose_device
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.tables import aligned
from bench.peers import ENVIRONMENT, ROOT

LEAST_S = 5  # that are worth starting a step for


class Step(NamedTuple):
    name: str
    most_s: int
    needs: tuple[str, ...]
    arguments: tuple[object, ...]  # of python -m


def steps(device, out):
    """The most wanted first. Each may also use the time that those before it left over."""
    on_gpu = device != "cpu"
    bench = ("avpdn_stream", "bench", "--device", device, "--seconds", 0.5, "--overwrite", "--out")
    r50 = ("--preset", "avpdn-r50" if on_gpu else "avpdn-lite", "--model-only")
    feeds = ("--feeds", 1, "--feeds", 8 if on_gpu else 2)
    tests = (
        ("-m", "gpu", "tests/engine/test_gpu.py")
        if on_gpu
        else ("tests/engine/test_gpu_path_on_cpu.py",)
    )
    peers = ("bench.peers", "--device", device, "--rounds", 1, "--peer")

    def network(name, most_s, needs):
        return Step(name, most_s, needs, ("bench.networks", name, device))

    return [
        Step("tests", 100, ("pytest",), ("pytest", "-q", *tests)),
        Step("avpdn-r50", 45, (), (*bench, out / "avpdn-r50", *r50)),
        Step("avpdn-lite", 75, (), (*bench, out / "avpdn-lite", *feeds)),
        network("attention", 35, ("triton",)),
        network("rtdetr", 25, ("transformers",)),
        network("rtdetr-compiled", 110, ("transformers",)),
        Step(
            "baseline",
            30,
            ("av", "transformers"),
            (*peers, "baseline", "--out", out / "baseline.json"),
        ),
        Step("yolo", 30, ("av", "ultralytics"), (*peers, "yolo", "--out", out / "yolo.json")),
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
                os.killpg(process.pid, signal.SIGKILL)  # compilers leave workers behind


@click.command()
@click.option("--out", type=Path, default="gpu-results", show_default=True, help="A new folder.")
@click.option("--minutes", default=8.0, show_default=True)
@click.option("--rehearse", is_flag=True, help="Run every step on the CPU, at small sizes.")
def main(out, minutes, rehearse):
    """Each step's output is in OUT/NAME.txt as it comes, and summary.json says how each ended."""
    deadline = time.monotonic() + 60 * minutes - LEAST_S
    try:
        device = choose_device("cpu" if rehearse else "cuda").name
        (out := out.absolute()).mkdir(parents=True)
    except (AvpdnError, OSError) as error:
        raise click.ClickException(str(error)) from error
    paths = filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))  # it may not be installed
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
    sys.exit("failed" in outcomes.values() or outcomes["tests"] != "done")


if __name__ == "__main__":
    main()
