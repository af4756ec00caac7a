"""Finds what a processor or recorder drew on and around the endoscope's picture.

Everything here works on a *view*: the picture area, resized to a common scale. Each function gives
a mask of the view's size.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Pixels, Rect
from avpdn_stream.core.picture import resize
from avpdn_stream.render.text_finder import CELL, text_scores
from avpdn_stream.video.roi.finding import DISTINCT, Mask, steps_from_above

VIEW_SIDE = 704  # The length of a view's longer side, unless the frame is much smaller.
MAYBE_TEXT, LIKELY_TEXT, SURELY_TEXT = 0.25, 0.7, 0.9  # These are scores of the text finder.
SHARP = 20  # A drawn edge is a step of this many levels or more.


def view_size(area: Rect) -> tuple[int, int]:
    scale = min(VIEW_SIDE / max(area.width, area.height), 1.25)
    return _whole_cells(area.width * scale), _whole_cells(area.height * scale)


def _whole_cells(length: float) -> int:
    return CELL * max(1, round(length / CELL))


def _morph(mask: Mask, operation: int, height: int, width: int | None = None) -> Mask:
    brush = np.ones((height, width or height), np.uint8)
    return cv2.morphologyEx(np.ascontiguousarray(mask).view(np.uint8), operation, brush) > 0


def _patches(mask: Mask) -> list[tuple[Rect, Mask]]:
    """The bounding box of each connected part, and the part's pixels within that box."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    boxes = [Rect(x, y, x + width, y + height) for x, y, width, height, _ in stats[1:].tolist()]
    return [(box, labels[within(box)] == number) for number, box in enumerate(boxes, 1)]


def within(box: Rect) -> tuple[slice, slice]:
    return slice(max(0, box.y1), box.y2), slice(max(0, box.x1), box.x2)


def optical_field(views: Sequence[Pixels], region: Mask) -> Mask:
    """The round, octagonal or rectangular opening. `region` is a rough mask of its lit part.

    An opening is convex and symmetric. That restores its dark parts, and leaves out its corners.
    """
    brightest = np.maximum.reduce([cv2.max(view[..., 0], view[..., 1]) for view in views])
    lit = _morph(region & (brightest > DISTINCT), cv2.MORPH_OPEN, 9).view(np.uint8)
    votes = lit + cv2.flip(lit, 0)
    field = (votes + cv2.flip(votes, 1) >= 2).view(np.uint8)
    height, width = field.shape
    cv2.ellipse(field, ((width / 2, height / 2), (0.98 * width, 0.98 * height), 0), 1, cv2.FILLED)
    outlines, _ = cv2.findContours(field, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.fillConvexPoly(field, cv2.convexHull(np.concatenate(outlines)), 1)
    return _morph(field > 0, cv2.MORPH_ERODE, 5)


def writing(view: Pixels) -> Mask:
    """Large letters are found on a second pass, at a third of the scale."""
    height, width, _ = view.shape
    found = np.zeros((height, width), bool)
    for shrink in (1, 3):
        scores = text_scores(resize(view, *(_whole_cells(n / shrink) for n in (width, height))))
        cell = np.tile((width / scores.shape[1], height / scores.shape[0]), 2)
        if shrink > 1:  # Vessels look more like writing at this scale, so it takes more.
            scores = scores**2
        for box, patch in _patches(scores > MAYBE_TEXT):
            under = view[within(Rect(*map(round, box * cell)))]
            if not _is_writing(scores[within(box)], under):
                continue
            for row, cells in enumerate(patch, box.y1):
                first, last = box.x1 + np.flatnonzero(cells)[[0, -1]]
                edges = (first - 1, row, last + 2, row + 1) * cell + (-4, -2, 4, 2)
                found[within(Rect(*map(round, edges)))] = True
    return found


def _is_writing(scores: NDArray[np.float32], pixels: Pixels) -> bool:
    """A patch that the network is less sure of must also be a line, and have sharp strokes."""
    if np.count_nonzero(scores > SURELY_TEXT) >= 2:
        return True
    # Tiny letters that straddle two rows of cells fill neither of them.
    rows, columns = np.nonzero((scores.sum(0)[None] if len(scores) == 2 else scores) > LIKELY_TEXT)
    if len(rows) < 3 or np.ptp(columns) < 2 * np.ptp(rows) + 2:
        return False
    slope = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return bool(np.percentile(slope.max(2), 90) > 1.5 * SHARP)


def insets(view: Pixels, field: Mask, text: Mask) -> Mask:
    """Second pictures, banners and boxes, known by edges that are exactly level or upright."""
    small = resize(view, view.shape[1] // 2, view.shape[0] // 2)
    inner = _morph(np.pad(field[::2, ::2], 1), cv2.MORPH_ERODE, 9)[1:-1, 1:-1]
    length = max(11, max(inner.shape) // 10 | 1)  # This is the shortest edge that counts.
    level = _level_lines(small, inner, text[::2, ::2], length)
    upright = _level_lines(small.swapaxes(0, 1), inner.T, text[::2, ::2].T, length).T
    rim, found = _morph(~inner, cv2.MORPH_DILATE, length // 2 | 1), np.zeros_like(field)
    # The two long edges of a banner are joined, since its ends are too short to count.
    banners = _morph(np.pad(level, length), cv2.MORPH_CLOSE, length, 1)[
        length:-length, length:-length
    ]
    for box, patch in _patches(_morph(banners | upright, cv2.MORPH_DILATE, 9)):
        place = within(box)
        rows, columns = (level[place] & patch).sum(1), (upright[place] & patch).sum(0)
        at_rim, content = (rim[place] & patch).any(), small[place][8:-8, 8:-8]
        if rows.any() and columns.any():  # It is a corner. A plain box that floats shows nothing.
            drawn = at_rim or (content.size > 0 and content.std((0, 1)).max() > 3)
        else:
            drawn = at_rim and max(rows.max(), columns.max()) > 2.5 * length
        if drawn:
            y1, y2 = _extent_of_inset(box.y1, box.y2, rows, len(inner))
            x1, x2 = _extent_of_inset(box.x1, box.x2, columns, inner.shape[1])
            found[2 * y1 : 2 * y2, 2 * x1 : 2 * x2] = True
    return found


def _level_lines(view: Pixels, inner: Mask, text: Mask, length: int) -> Mask:
    steps = steps_from_above(np.ascontiguousarray(view.transpose(2, 0, 1)), 12) & inner
    middles = cv2.blur(steps.view(np.uint8) * np.uint8(255), (length, 1)) > 0.88 * 255
    lines = _morph(middles, cv2.MORPH_DILATE, 1, length) & inner
    for box, patch in _patches(lines):
        if text[within(box)][patch].mean() > 0.9:  # It is the top or the foot of letters.
            lines[within(box)] &= ~patch
    return lines


def _extent_of_inset(start: int, end: int, edges: NDArray[np.int_], size: int) -> tuple[int, int]:
    """An inset that shows no edge on one side runs on to that side of the view, if it is near."""
    if end - start < 16:  # It is a lone edge, so the inset lies towards the nearer side.
        return (0, end) if start + end < size else (start, size)
    open_before = not edges[:10].any() and start < 0.3 * size
    open_after = not edges[-10:].any() and end > 0.7 * size
    return 0 if open_before else start, size if open_after else end


def standing_edges(views: Sequence[Pixels]) -> Mask:
    """Sharp edges that stay put while the tissue moves, such as a logo's. It needs 3 views."""
    votes = np.zeros((4, *views[0].shape), np.uint8)
    for view in views:
        for axis in (0, 1):
            before, after = np.roll(view, 1, axis), np.roll(view, -1, axis)
            votes[axis] += cv2.subtract(before, after) >= SHARP
            votes[2 + axis] += cv2.subtract(after, before) >= SHARP
    standing = np.maximum.reduce(list(votes.max(0).transpose(2, 0, 1))) >= max(3, 0.7 * len(views))
    standing[[0, -1]] = standing[:, [0, -1]] = False
    return _morph(_morph(standing, cv2.MORPH_DILATE, 7), cv2.MORPH_CLOSE, 15)
