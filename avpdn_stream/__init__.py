"""Finds polyps in colonoscopy video, recorded or live. Research software, not a medical device."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from avpdn_stream.detections import Box
    from avpdn_stream.detector import Detector
    from avpdn_stream.errors import AvpdnError
    from avpdn_stream.pipeline import Pipeline
    from avpdn_stream.results import Result, Sighting
    from avpdn_stream.settings import Settings

__all__ = ["AvpdnError", "Box", "Detector", "Pipeline", "Result", "Settings", "Sighting"]

# Imported on first use, so that `--help` is quick and the model needs no video library.
_MODULE_OF = {
    "AvpdnError": "errors",
    "Box": "detections",
    "Detector": "detector",
    "Pipeline": "pipeline",
    "Result": "results",
    "Settings": "settings",
    "Sighting": "results",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
