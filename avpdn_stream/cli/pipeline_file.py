"""Reads sources and settings from a TOML file."""

import difflib
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from avpdn_stream.core.errors import UsageError
from avpdn_stream.settings import ABOUT, Settings, parse_setting, suggest

SOURCES_KEY = "decode.sources"
_NAME_OF_KEY = {about.key: name for name, about in ABOUT.items()}
_KEYS = (SOURCES_KEY, *_NAME_OF_KEY)
_SECTIONS = dict.fromkeys(key.partition(".")[0] for key in _KEYS)


def read_pipeline_file(path: Path) -> tuple[list[str], Settings]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "; write paths with / or in single quotes" * (
            "\\" in str(error) or "hex" in str(error)
        )
        raise UsageError(f"{path}: {error}{hint}") from None
    values = _flatten(document, path)
    sources = values.pop(SOURCES_KEY, [])
    sources = sources if isinstance(sources, list) else [sources]
    if not all(isinstance(source, str) for source in sources):
        raise UsageError(f'{path}: {SOURCES_KEY} must be a list like ["room1=rtsp://..."]')
    settings = {
        _NAME_OF_KEY[key]: parse_setting(_NAME_OF_KEY[key], value, f"{path}: {key}")
        for key, value in values.items()
    }
    return sources, Settings(**settings)


def _flatten(document: dict[str, Any], path: Path) -> dict[str, Any]:
    values = {}
    for section, table in document.items():
        if section in _SECTIONS and not isinstance(table, dict):
            raise UsageError(f"{path}: write this section's name as [{section}]")
        if not isinstance(table, dict):
            raise UsageError(f"{path}: {section} is outside any section{_nearest_key(section)}")
        if section not in _SECTIONS:
            hint = suggest(section, _SECTIONS) or f"; there are {', '.join(_SECTIONS)}"
            raise UsageError(f"{path}: unknown section [{section}]{hint}")
        for name, value in table.items():
            if (key := f"{section}.{name}") not in _KEYS:
                raise UsageError(f"{path}: unknown key {key}{_nearest_key(name)}")
            # In double quotes, a Windows path such as C:\new holds a control character.
            if re.search(r"(?<!\\)\\[btnfr]", json.dumps(value, default=str)):
                raise UsageError(f"{path}: {key}: write paths with / or in single quotes")
            values[key] = value
    return values


def _nearest_key(name: str) -> str:
    # Only the name is compared, so that a right name in the wrong section is found too.
    keys = {key.partition(".")[2]: key for key in _KEYS} | {n: a.key for n, a in ABOUT.items()}
    nearest = difflib.get_close_matches(name.lower(), keys, n=1, cutoff=0)[0]
    return f"; did you mean {keys[nearest]}?"
