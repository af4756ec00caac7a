"""How many cores this process should keep busy."""

import os

CORES_VARIABLE = "AVPDN_CORES"


def usable_cores() -> int:
    if (share := os.environ.get(CORES_VARIABLE, "")).isdecimal():
        return max(1, int(share))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
