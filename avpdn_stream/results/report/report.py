"""The page that an endoscopist reviews in place of the video."""

import logging
from collections.abc import Iterator
from pathlib import Path

from avpdn_stream.core.errors import SourceError, several
from avpdn_stream.core.records import iso
from avpdn_stream.results.pictures import reopen_source, with_pictures
from avpdn_stream.results.report.chart import clock, draw_chart
from avpdn_stream.results.report.findings import Card, Findings, gather
from avpdn_stream.results.report.page import text, write_page
from avpdn_stream.results.report.thumbnails import thumbnail
from avpdn_stream.results.stored import StoredResults

log = logging.getLogger(__name__)


def write_report(
    stored: StoredResults,
    out: Path,
    *,
    source: Path | None,
    pictures: bool,
    only: str | None = None,
) -> None:
    feeds, body = gather(stored.select(only, None, one=source is not None)), []
    if stored.status != "complete":
        body.append(_warning(f"Status: {stored.status}. Part of the video may be left out."))
    for about in stored.sources:
        if only not in (None, about.feed):
            continue
        body += [_warning(f"Feed {about.feed} is damaged {place}") for place in about.damage]
        if about.feed not in feeds:
            body.append(_warning(f"No frame of feed {about.feed} was examined."))
        elif stored.run and stored.run.settings.threshold > stored.run.settings.alert_threshold:
            counted = f"The run counted {about.sightings} sightings in feed {about.feed}."
            body.append(_warning(f"{counted} Those below the threshold have no card."))
    for number, (feed, findings) in enumerate(feeds.items()):
        if len(feeds) > 1:
            body.append(f"<h2>Feed {text(feed)}</h2>")
        images: dict[int, str | None] = {}
        if pictures and findings.cards:
            try:
                for frame, image in _thumbnails(stored, feed, findings, source):
                    images[frame] = image
            except SourceError as error:
                if source:
                    raise
                log.warning("pictures are missing: %s", error)
                body.append(_warning(f"Pictures are missing: {str(error).rpartition(': ')[2]}"))
        body.append(_section(stored, findings, images, f"feed{number}-"))
    write_page(out, stored.path.name.removesuffix(".jsonl"), "\n".join(body))


def _warning(message: str) -> str:
    return f'<p class="warning">{text(message)}</p>'


def _thumbnails(
    stored: StoredResults, feed: str, findings: Findings, given: Path | None
) -> Iterator[tuple[int, str | None]]:
    source = reopen_source(stored, feed, given)
    best = {card.best.frame: card.best for card in findings.cards}
    results = with_pictures((best[frame] for frame in sorted(best)), source)
    return ((result.frame, thumbnail(result, source.pixel_aspect)) for result in results)


def _section(
    stored: StoredResults, findings: Findings, images: dict[int, str | None], anchor: str
) -> str:
    cards = findings.cards
    if findings.stills:
        facts = [f"{len(cards)} of {len(findings.positions)} images have a box"]
    else:
        span = " to ".join(clock(end(findings.positions)) for end in (min, max))
        facts = [several(len(cards), "sighting")]
        facts.append(f"{len(findings.positions)} frames examined, {span}")
    if stored.run:
        facts += [f"threshold {stored.run.settings.threshold}", stored.run.weights.name]
    figures = (
        _figure(card, f"{anchor}{number}", number, images.get(card.best.frame))
        for number, card in enumerate(cards, 1)
    )
    return f"""<p class="facts">{text(" · ".join(facts))}</p>
{draw_chart(findings, anchor, stored.run.settings.threshold if stored.run else None)}
<p class="facts">Blue: each frame's best score. Green: the cards below. Grey: not examined.</p>
<div class="cards">{"".join(figures)}</div>"""


def _figure(card: Card, anchor: str, number: int, image: str | None) -> str:
    best, box = card.best, card.box
    if best.time_s is None:
        heading, lines = f"{best.file}", []
    else:
        heading = f"{clock(card.start, tenths=True)} to {clock(card.end, tenths=True)}"
        lines = [f"best at {clock(best.time_s, tenths=True)}, frame {best.frame}"]
        lines += [iso(best.wall_time)] if best.wall_time else []
    track = f", track {box.track_id}" if box.track_id is not None else ""
    details = "<br>".join(map(text, [f"{box.label} {box.score:.2f}{track}", *lines]))
    picture = f'<img alt="Frame {best.frame}" loading="lazy" src="{image}">' if image else ""
    caption = f"<figcaption><strong>{number}. {text(heading)}</strong><br>{details}</figcaption>"
    return f'<figure id="{anchor}">{picture}{caption}</figure>\n'
