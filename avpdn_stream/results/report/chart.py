"""A feed's scores over time, as SVG of a size that does not depend on the video's length."""

import numpy as np

from avpdn_stream.results.report.findings import Findings

_LEFT, _WIDTH, _HEIGHT = 40, 1120, 110
_TICK_STEPS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400)
_GAP_S = 1.5  # beyond the usual time between frames: such a stretch was not examined


def clock(seconds: float, *, tenths: bool = False) -> str:
    minutes, rest = divmod(int(seconds * 10 + 1e-6), 600)
    head = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{head}:{rest // 10:02}" + f".{rest % 10}" * tenths


def draw_chart(findings: Findings, anchor: str, threshold: float | None) -> str:
    """The card with number N is expected at `#{anchor}N`."""
    positions, scores = np.asarray(findings.positions), np.asarray(findings.scores)
    order = np.argsort(positions, kind="stable")
    positions, scores = positions[order], scores[order]
    step = float(np.median(np.diff(positions))) if len(positions) > 1 else 1.0
    start, span = positions[0], max(positions[-1] + step - positions[0], 1e-3)

    def x(position: float) -> float:
        return round(_LEFT + _WIDTH * (position - start) / span, 1)

    def bar(kind: str, begin: float, end: float, top: float, height: float, least: float) -> str:
        width = max(least, x(end) - x(begin))
        size = f'width="{width:.1f}" height="{height:.1f}"'
        return f'<rect class="{kind}" x="{x(begin)}" y="{top:.1f}" {size}/>'

    parts = [bar("seen", start, start + span, 0, _HEIGHT, 0)]
    for gap in np.flatnonzero(np.diff(positions) > step + _GAP_S)[:_WIDTH]:
        parts.append(bar("unseen", positions[gap] + step, positions[gap + 1], 0, _HEIGHT, 1))
    columns = ((positions - start) / span * _WIDTH).astype(int)
    firsts = np.unique(columns, return_index=True)[1]
    for begin, peak in zip(positions[firsts], np.maximum.reduceat(scores, firsts), strict=True):
        if peak:
            parts.append(bar("score", begin, begin + step, _HEIGHT * (1 - peak), _HEIGHT * peak, 1))
    for number, card in enumerate(findings.cards, 1):
        mark = bar("sighting", card.start, card.end + step, _HEIGHT + 4, 14, 4)
        parts.append(f'<a href="#{anchor}{number}"><title>{number}</title>{mark}</a>')
    if threshold:
        y = round(_HEIGHT * (1 - threshold), 1)
        parts.append(f'<line x1="{_LEFT}" x2="{_LEFT + _WIDTH}" y1="{y}" y2="{y}"/>')
    parts += [f'<text x="20" y="{y}">{score}</text>' for score, y in ((1, 11), (0, _HEIGHT))]
    tick = next((each for each in _TICK_STEPS if span / each <= 12), int(span / 10))
    for mark_at in range(int(np.ceil(start / tick)) * tick, int(start + span) + 1, tick):
        label = mark_at if findings.stills else clock(mark_at)
        parts.append(
            f'<text x="{x(mark_at)}" y="{_HEIGHT + 36}" text-anchor="middle">{label}</text>'
        )
    size = f"0 0 {_WIDTH + 2 * _LEFT} {_HEIGHT + 42}"
    return f'<svg viewBox="{size}" aria-label="Best score over time">{"".join(parts)}</svg>'
