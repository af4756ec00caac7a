"""From weights to a model compiled for this processor. Each of the two slow steps is cached."""

import io
import logging
import subprocess
import sys
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from avpdn_stream.core.cache import cached, versions
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.model.weights import Weights

_CONVERTER = "avpdn_stream.engine.conversion"

log = logging.getLogger(__name__)


def load_compiled(core: Any, weights: Weights, precision: str, settings: dict[str, Any]) -> Any:
    key = (weights.sha256, precision, versions("openvino", "timm"))

    def compile_to(out: Path) -> None:
        converted = _unzipped("openvino.zip", key, partial(_convert, weights, precision))
        compiled = core.compile_model(core.read_model(*converted), "CPU", settings)
        with zipfile.ZipFile(out, "w") as archive:
            archive.writestr("model.blob", compiled.export_model().getvalue())

    # Machines may share a cache.
    name = core.get_property("CPU", "FULL_DEVICE_NAME")
    processor = name, np.show_config("dicts")["SIMD Extensions"]
    (blob,) = _unzipped("compiled.zip", (key, processor, settings), compile_to)
    return core.import_model(io.BytesIO(blob), "CPU", settings)


def _unzipped(name: str, key: object, make: Callable[[Path], None]) -> list[bytes]:
    def read() -> list[bytes]:
        with zipfile.ZipFile(cached(name, key, make)) as archive:
            return list(map(archive.read, archive.namelist()))

    try:
        return read()
    except zipfile.BadZipFile:  # such as after a power cut
        cached(name, key, make).unlink()
        return read()


def _convert(weights: Weights, precision: str, out: Path) -> None:
    log.info("converting the weights for this processor, once")
    arguments = [str(weights.path.absolute()), str(out), precision]
    command = [sys.executable, "-P", "-m", _CONVERTER, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        raise AvpdnError(lines[-1] if lines else f"conversion ended with status {done.returncode}")
