"""Finds polyps in colonoscopy video, recorded or live. Research software, not a medical device."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from avpdn_stream.core.boxes import Box
    from avpdn_stream.core.errors import AvpdnError
    from avpdn_stream.core.records import Result
    from avpdn_stream.core.sightings import Sighting
    from avpdn_stream.detector import Detector
    from avpdn_stream.pipeline import Pipeline
    from avpdn_stream.results.table import read_boxes
    from avpdn_stream.settings import ModelSettings, Settings

__all__ = [
    "AvpdnError",
    "Box",
    "Detector",
    "ModelSettings",
    "Pipeline",
    "Result",
    "Settings",
    "Sighting",
    "read_boxes",
]

# Imported on first use, so that `--help` is quick and the model needs no video library.
_MODULE_OF = {
    "AvpdnError": "core.errors",
    "Box": "core.boxes",
    "Detector": "detector",
    "ModelSettings": "settings",
    "Pipeline": "pipeline",
    "Result": "core.records",
    "Settings": "settings",
    "Sighting": "core.sightings",
    "read_boxes": "results.table",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
