"""Packs the checkout for a bare PyTorch machine without a network: `python -m bench.pack`.

There, unpack gpu-pack.tar.gz and run `python -m bench.gpu` in its folder. A copy of the checkout
with its folder .wheels does as well. DALI's wheel is three times the size limit and is left out.
"""

import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import click
from packaging.requirements import Requirement

from bench import ROOT, UNPACKED, WHEELS

LACKING = (  # Their dependencies come too.
    *("av", "click", "filelock", "platformdirs", "prometheus-client"),
    *("pydantic", "pydicom", "starlette", "uvicorn"),
)
LACKING_ALONE = ("pycocotools",)  # It needs only NumPy, which must stay that machine's own.
GLIBC_MINORS = (17, 24, 28)
LIMIT_MIB = 64


def fetch_wheels(python):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBC_MINORS)]
    command = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:"]
    command += [f"--python-version={python}", *(f"--platform={tag}_x86_64" for tag in tags)]
    for folder in (WHEELS, UNPACKED):
        shutil.rmtree(folder, ignore_errors=True)
    for names, flags in ((LACKING, ()), (LACKING_ALONE, ("--no-deps",))):
        wanted = [line for line in project["dependencies"] if Requirement(line).name in names]
        if subprocess.run([*command, *flags, "-d", WHEELS / python, *wanted]).returncode:
            raise click.ClickException("pip could not fetch the wheels")
    return sorted(WHEELS.glob("*/*.whl"))


@click.command(help=__doc__)
@click.option("--out", type=Path, default="gpu-pack.tar.gz", show_default=True)
@click.option("--python", default="3.12", show_default=True, help="That machine's version.")
def main(out, python):
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    paths = [ROOT / name for name in names.split("\0") if (ROOT / name).is_file()]
    paths += fetch_wheels(python)
    with tarfile.open(out, "w:gz", compresslevel=1) as pack:
        for path in paths:
            pack.add(path, "gpu-pack" / path.relative_to(ROOT))
    size = sum(path.stat().st_size for path in paths) / 2**20
    click.echo(f"{out}: {out.stat().st_size / 2**20:.1f} MiB, and {size:.1f} MiB unpacked")
    if size > LIMIT_MIB:
        raise click.ClickException(f"the pack is over {LIMIT_MIB} MiB")


if __name__ == "__main__":
    main()
