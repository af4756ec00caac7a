"""Reads labels ahead of a long job, so that all broken ones are named at once."""

import logging
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from avpdn_stream.core.errors import SourceError
from avpdn_stream.datasets.clip import Example
from avpdn_stream.datasets.labels import Label, LabelError

MAX_NAMED = 20

log = logging.getLogger(__name__)


def read_labels(
    examples: Iterable[Example], total: int, *, skip_broken: bool
) -> Iterator[tuple[Example, list[Label]]]:
    """Those that can be read. Unless the rest may be skipped, it raises at the end."""
    broken: dict[str, None] = {}
    for example in tqdm(examples, "labels", total, leave=False, disable=None, unit=" frames"):
        try:
            yield example, example.labels()
        except (LabelError, SourceError) as error:
            if str(error) not in broken and skip_broken:
                log.warning("left out: %s", error)
            broken[str(error)] = None
            if len(broken) >= MAX_NAMED and not skip_broken:
                break
    if broken and not skip_broken:
        *others, last = broken
        for message in others:
            log.error("%s", message)
        more = "; there may be more" * (len(broken) >= MAX_NAMED)
        raise LabelError(f"{last}{more} (--skip-broken leaves such frames out)")
