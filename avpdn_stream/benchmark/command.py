"""`avpdn-stream run` in a process of its own, as a user would start it."""

import re
import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from avpdn_stream.core.errors import AvpdnError, one_line


class Run(NamedTuple):
    first_record_s: float
    frames_per_s: float  # from the first record to the last
    peak_mb: float  # 0 where the system does not tell


def time_run(source: Path, *flags: str, frames: int | None = None) -> Run:
    command = [
        sys.executable,
        "-P",
        "-m",
        "avpdn_stream",
        "run",
        str(source.absolute()),
        "--out",
        "-",
    ]
    began, moments, peak_mb = time.perf_counter(), list[float](), 0.0
    with (
        TemporaryFile() as log,
        subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, stderr=log) as run,
    ):
        for number, _ in enumerate(islice(run.stdout or (), frames)):
            moments.append(time.perf_counter())
            if number % 20 == 0:
                peak_mb = max(peak_mb, _peak_mb(run.pid))
        if frames and len(moments) == frames:
            run.terminate()
        elif run.wait() not in (0, 3):
            log.seek(0)
            raise AvpdnError(
                f"the timed run failed: {one_line(log.read()[-200:].decode(errors='replace'))}"
            )
    return Run(moments[0] - began, (len(moments) - 1) / (moments[-1] - moments[0] or 1), peak_mb)


def _peak_mb(process: int) -> float:
    """getrusage would report this process's own peak, which a child starts from."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
            return int(peak[1]) / 1024
    return 0.0
