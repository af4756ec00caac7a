"""`avpdn-stream run` and its peers in turn, on one file: `python -m bench.peers --help`."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import click

from avpdn_stream import Detector, Settings
from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import Spread, describe_machine, time_run
from avpdn_stream.core.installation import SHIPPED_WEIGHTS
from avpdn_stream.core.tables import aligned
from bench.contenders import CONTENDERS

ROOT = Path(__file__).parent.parent
ENVIRONMENT = ROOT / ".peers"
PYTHON = ENVIRONMENT / "bin/python"


def install_ultralytics():
    """Into an environment of its own, which sees this one's packages, so both share one torch."""
    ready = ENVIRONMENT / "ready"
    if not ready.exists():
        venv.create(ENVIRONMENT, with_pip=True, clear=True)
        ours = sysconfig.get_path("purelib")
        theirs = Path(sysconfig.get_path("purelib", vars={"base": ENVIRONMENT}))
        (theirs / "parent.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
        install = [PYTHON, "-m", "pip", "install", "-q", "ultralytics", "nncf"]
        subprocess.run(install, check=True)
        # The build with windows needs system libraries that a server lacks.
        headless = ["--force-reinstall", "--no-deps", "opencv-python-headless"]
        subprocess.run([*install[:5], *headless], check=True)
        ready.touch()


def time_peer(name, source, device):
    python = PYTHON if name.startswith("yolo") else sys.executable
    command = [python, "-m", "bench.contenders", name, source.absolute(), device]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise click.ClickException(f"{name} failed: {done.stderr[-600:]}")
    return float(done.stdout.split()[-1])


@click.command()
@click.argument("source", type=Path, required=False)
@click.option(
    "--peer", "names", type=click.Choice(CONTENDERS), multiple=True, help="[default: all]"
)
@click.option("--weights", multiple=True, default=tuple(SHIPPED_WEIGHTS), show_default=True)
@click.option("--rounds", default=3, show_default=True)
@click.option("--device", default="cpu", show_default=True)
@click.option("--out", type=Path, help="JSON, written after each figure.")
def main(source, names, weights, rounds, device, out):
    """The first use installs Ultralytics into .peers, with its analytics off."""
    source, names = source or recording(frames=1000), names or list(CONTENDERS)
    if any(name.startswith("yolo") for name in names):
        install_ultralytics()
    titles = {}
    for name in weights:
        detector = Detector(Settings(device=device, weights=name))  # This also fills the cache.
        engine = detector.engine
        about = f"{detector.input_size}, {engine.precision}, {engine.name}"
        titles[name] = f"avpdn-stream run: {name}, {about}"
    for name in names:
        titles[name] = CONTENDERS[name][0].format(float="fp32" if device == "cpu" else "fp16")
    rates, machine = {name: [] for name in titles}, describe_machine(engine.device)
    for _ in range(rounds):
        for name, taken in rates.items():
            if name in weights:
                flags = f"--device={device}", f"--weights={name}"
                taken.append(time_run(source, *flags).frames_per_s)
            else:
                taken.append(time_peer(name, source, device))
            click.echo(f"{name}: {taken[-1]:.1f} frames/s", err=True)
            if out:
                by_title = {titles[key]: values for key, values in rates.items()}
                out.write_text(json.dumps({"machine": machine, "frames_per_s": by_title}, indent=2))
    rows = [["", "frames/s (range)", *(f"{name}, as a multiple" for name in weights)]]
    for name, taken in rates.items():
        ratios = ([a / b for a, b in zip(rates[ours], taken, strict=True)] for ours in weights)
        cells = (f"{Spread.of(each):.2f}" for each in ratios)
        rows.append([titles[name], f"{Spread.of(taken):.1f}", *cells])
    click.echo(f"{machine}\n{aligned(rows)}")


if __name__ == "__main__":
    main()
