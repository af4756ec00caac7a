"""Finds the endoscope's picture in one frame.

The rest of the screen is called furniture. It is drawn in flat or smooth colours, has straight
edges and stands still, and tissue does none of these. The picture is the largest solid region that
is left. The search runs on a thumbnail, and masks and boxes here are in its pixels.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Pixels, Rect
from avpdn_stream.core.picture import Picture, on_host, whole

type Mask = NDArray[np.bool_]
type Planes = NDArray[np.uint8]  # A thumbnail as [RGB, rows, columns].

THUMBNAIL_SIDE = 192  # The length of a thumbnail's longer side.
FLAT_SHARE = 0.015  # A flat colour that covers this share of the screen is furniture.
DISTINCT = 14  # Tissue differs from furniture by more than this many levels.
CRISP = 36  # A step of this many levels is the picture's edge.
NOISE = 5  # What stands still changes by no more than this many levels.
NARROWEST, WIDEST = 0.7, 1.5  # The limits of an optical field's width over its height.
_TEXT_BRUSH = np.ones((5, 5), np.uint8)  # Anything thinner is text or a line.


class Finding(NamedTuple):
    area: Rect  # It is in pixels of the whole frame.
    crisp: bool  # It ends in a step on all four sides, so shadow has not eaten into it.
    region: Mask  # The pixels of the thumbnail that show the picture.


def thumbnail_size(width: int, height: int) -> tuple[int, int]:
    scale = THUMBNAIL_SIDE / max(width, height)
    return max(2, round(width * scale)), max(2, round(height * scale))


def thumbnail_of(picture: Picture) -> Planes:
    size = thumbnail_size(picture.width, picture.height)
    pixels = on_host(picture.crop_and_resize(whole(picture), *size))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1))


def look_for_area(picture: Picture) -> Finding | None:
    """The picture in a frame that is seen alone. None if it is dark, blank or a test card."""
    return find_picture(thumbnail_of(picture), whole(picture))


def area_of_still(picture: Picture) -> Rect:
    finding = look_for_area(picture)
    return finding.area if finding else whole(picture)


def find_picture(planes: Planes, frame: Rect, change: Pixels | None = None) -> Finding | None:
    """In video, `change` says by how many levels each pixel differs from other frames."""
    lit, contrast = _unlike_furniture(planes)
    if change is not None:
        moving = cv2.medianBlur((change > NOISE).view(np.uint8), 3)
        lit &= cv2.morphologyEx(moving, cv2.MORPH_CLOSE, _TEXT_BRUSH) > 0
        contrast = contrast * lit
    region = _largest_solid(lit)
    if np.count_nonzero(region) < 0.08 * region.size:
        return None
    box = _box_of(region)
    crisp = _is_crisp(contrast, box)
    if not (crisp and _is_whole_field(region, box)):
        turned = planes.swapaxes(1, 2).copy()
        steps = steps_from_above(planes), steps_from_above(turned)
        region = _without_insets(_without_panels(region, steps), steps[0])
        region = _without_insets(region.T, steps[1]).T
        box = _box_of(region)
        if not 0.4 < box.width / box.height < 2.5:
            return None
        crisp = _is_crisp(contrast, box)
        if change is None:
            shortest = round(max(box.width / WIDEST, 0.6 * len(region)))
            y1, y2 = _with_shadow(planes, steps[0], box, shortest, len(region))
            limits = round(NARROWEST * (y2 - y1)), round(1.3 * (y2 - y1))
            x1, x2 = _with_shadow(turned, steps[1], Rect(y1, box.x1, y2, box.x2), *limits)
            box, crisp = Rect(x1, y1, x2, y2), crisp and box == (x1, y1, x2, y2)
    rows, columns = region.shape
    x1, x2 = (round(x * frame.width / columns) for x in box[::2])
    y1, y2 = (round(y * frame.height / rows) for y in box[1::2])
    area = Rect(x1, y1, x2, y2).on_even_pixels(frame.width, frame.height)
    return Finding(area, crisp, region) if area.size else None


def distance(planes: Planes, other: Planes | Sequence[int]) -> Pixels:
    """The largest difference in any channel from another thumbnail, or from one colour."""
    levels = other if isinstance(other, np.ndarray) else np.array(other, np.uint8)[:, None, None]
    return (np.maximum(planes, levels) - np.minimum(planes, levels)).max(0)


def _share(mask: NDArray[Any]) -> float:
    return int(np.count_nonzero(mask)) / max(1, mask.size)


def _unlike_furniture(planes: Planes) -> tuple[Mask, Pixels]:
    """Which pixels are neither black nor a colour of the furniture, and by how many levels."""
    warmth = planes[0].astype(np.int16) - planes[2]
    contrast, lit = planes.max(0), warmth > 4  # Deep shadow is as dark as the border, but red.
    lit |= contrast > DISTINCT
    for colour in _furniture_colours(planes):
        apart = distance(planes, colour)
        contrast = np.minimum(contrast, apart)
        lit &= (apart > DISTINCT) | (warmth > colour[0] - colour[2] + 4)
    if np.count_nonzero(contrast[[0, 0, -1, -1], [0, -1, 0, -1]] > CRISP) >= 2:
        apart = _distance_from_backdrop(planes)
        unlike = (apart > 8).view(np.uint8)
        solid = cv2.morphologyEx(unlike, cv2.MORPH_OPEN, _TEXT_BRUSH)
        rim = solid > cv2.erode(solid, np.ones((3, 3), np.uint8))
        # A picture on a backdrop starts with a step. Tissue fades into the colour of its corners.
        if _share(unlike) < 0.96 and _share(apart[rim] > 20) > 0.5:
            return lit & (unlike > 0), np.minimum(contrast, apart)
    return lit, contrast


def _distance_from_backdrop(planes: Planes) -> Pixels:
    """A backdrop is the gradient that runs between the colours of the screen's corners."""
    ends = (slice(0, 3), slice(-3, None))
    patches = np.array([[planes[:, y, x].reshape(3, -1) for x in ends] for y in ends])
    corners = np.sort(patches)[..., patches.shape[-1] // 2].transpose(2, 0, 1)
    down, across = (np.linspace((1, 0), (0, 1), n, dtype=np.float32) for n in planes.shape[1:])
    return distance(planes, (down @ corners @ across.T + 0.5).astype(np.uint8))


def _furniture_colours(planes: Planes) -> Iterator[list[int]]:
    """Each colour that lies flat over a good part of the screen, and is not that of tissue."""
    corner = planes[:, :-1, :-1]
    red, green, blue = corner
    tissue = (red > cv2.add(np.maximum(green, blue), 4)) & (green > 8)
    glare = (red > 215) & (green > 200) & (blue > 140)
    if glare[[0, 0, -1, -1], [0, -1, 0, -1]].sum() < 2:  # Otherwise the screen itself is white.
        tissue |= glare
    stacked = planes.reshape(-1, planes.shape[2])
    down, across = (cv2.absdiff(stacked, np.roll(stacked, -1, axis)) for axis in (0, 1))
    slope = np.maximum(down, across).reshape(planes.shape).max(0)[:-1, :-1]
    chosen, least = (slope <= 1) & ~tissue, FLAT_SHARE * red.size
    flat = np.stack([plane[chosen] for plane in corner])  # [3, pixels]
    while flat.shape[1] > least:
        bins = (flat >> 3).astype(np.uint16)
        bins = bins[0] << 10 | bins[1] << 5 | bins[2]
        colour = flat.compress(bins == np.bincount(bins).argmax(), 1).mean(1).round().astype(int)
        alike = distance(flat[:, None], colour.tolist())[0] <= 7
        if np.count_nonzero(alike) < least:
            break
        if colour.any():
            yield colour.tolist()
        flat = flat.compress(~alike, 1)


def _largest_solid(lit: Mask) -> Mask:
    solid = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, _TEXT_BRUSH)
    count, regions = cv2.connectedComponents(solid, connectivity=4, ltype=cv2.CV_16U)
    if count <= 2:
        return solid > 0
    return regions == 1 + np.bincount(regions.ravel().astype(np.uint16, copy=False))[1:].argmax()


def _box_of(region: Mask) -> Rect:
    """The span of well-filled rows and columns. It leaves out labels that touch the picture."""
    filled = (region.sum(axis, np.uint8) for axis in (0, 1))
    across, down = (np.flatnonzero(each >= 0.15 * each.max()) for each in filled)
    return Rect(int(across[0]), int(down[0]), int(across[-1]) + 1, int(down[-1]) + 1)


def _is_crisp(contrast: Pixels, box: Rect) -> bool:
    inside = contrast[box.y1 : box.y2, box.x1 : box.x2]
    rims = (inside[:, 1:2], inside[1:2], inside[:, -2:-1], inside[-2:-1])
    return all(_share(rim > CRISP) > 0.2 for rim in rims)


def _is_whole_field(region: Mask, box: Rect) -> bool:
    """Whether it is a round or octagonal opening and nothing else, as it usually is."""
    shape = region[box.y1 : box.y2, box.x1 : box.x2]
    cut_corners = not shape[[0, 0, -1, -1], [0, -1, 0, -1]].any()
    symmetric = _share(shape != shape[::-1, ::-1]) < 0.05 and _share(shape) > 0.76
    return cut_corners and symmetric and NARROWEST < box.width / box.height < 1.35


def steps_from_above(planes: Planes, least: int = 4) -> Mask:
    """Where the colour changes far more from the row above than it does in the rows nearby."""
    slope = np.zeros((planes.shape[1] + 4, planes.shape[2]), np.uint8)
    slope[3:-2] = distance(planes[:, 1:], planes[:, :-1])
    return slope[2:-2] >> 1 > np.maximum(np.minimum(slope[:-4], slope[4:]), least // 2 - 1)


def _without_panels(region: Mask, steps: tuple[Mask, Mask]) -> Mask:
    """Cuts the region at straight edges that run right through it, and keeps the largest piece."""
    box = _box_of(region)
    rows = slice(box.y1, box.y2)
    share = 0.45 if box.width > WIDEST * box.height else 0.85  # An inset may hide part of the edge.
    left, right = _widest_piece(region.T[:, rows], steps[1][:, rows], box[::2], share)
    top, bottom = _widest_piece(region[:, left:right], steps[0][:, left:right], box[1::2], 0.85)
    for piece in (Rect(left, top, right, bottom), Rect(left, box.y1, right, box.y2)):
        if piece != box and NARROWEST < piece.width / piece.height < WIDEST:
            kept, place = np.zeros_like(region), np.s_[piece.y1 : piece.y2, piece.x1 : piece.x2]
            kept[place] = region[place]
            return kept
    return region


def _widest_piece(
    region: Mask, steps: Mask, span: tuple[int, ...], share: float
) -> tuple[int, int]:
    """The longest run of rows within `span` that no straight edge divides.

    An edge counts if it parts most of the region, or runs along that `share` of a whole row.
    """
    start, end = span
    joined = region[2:] & region[:-2]  # There is region on both sides.
    along = np.maximum(joined.sum(1, np.uint8), 0.5 * region.shape[1])
    dividing = (joined & steps[1:-1]).sum(1, np.uint8) > 0.75 * along
    dividing |= steps[1:-1].sum(1, np.uint8) > share * region.shape[1]
    edges = (1 + np.flatnonzero(dividing)).tolist()
    cuts = [start, *(edge for edge in edges if start + 2 < edge < end - 2), end]
    return max(pairwise(cuts), key=lambda piece: piece[1] - piece[0])


def _without_insets(region: Mask, steps: Mask) -> Mask:
    """Removes a smaller picture that sticks out above or below, known by its straight sides."""
    filled = region.sum(1, np.uint8)
    rows, wide = np.flatnonzero(filled), np.flatnonzero(filled >= 0.55 * filled.max())
    for outer in (rows[rows < wide[0]], rows[rows > wide[-1]][::-1]):
        if len(outer) < max(6, 0.12 * filled.max()):
            continue
        sides = np.stack([region[outer].argmax(1), region[outer, ::-1].argmax(1)], 1)
        left, right = usual = np.sort(sides, 0)[len(sides) // 2]
        straight = (np.abs(sides - usual) <= 1).all(1)
        if _share(straight) < 0.5:
            continue
        # Its far edge tells it from a part of the picture that has a black box beside it.
        inset, across = outer[: np.flatnonzero(straight)[-1] + 1], steps[:, left : -right or None]
        inwards = inset[-1] + np.sign(outer[-1] - outer[0]) * np.arange(-4, 1.5 * across.shape[1])
        if across[inwards.astype(int).clip(0, len(steps) - 1)].mean(1).max() > 0.6:
            rest = region.copy()
            rest[inset] = False
            box = _box_of(rest)
            region = rest if box.width < WIDEST * box.height else region
    return region


def _with_shadow(
    planes: Planes, steps: Mask, box: Rect, shortest: int, longest: int
) -> tuple[int, int]:
    """The box's top and bottom, moved out where the picture only fades into darkness there.

    Other frames of a video light up that part, but a still has none.
    """
    columns, rows = slice(box.x1, box.x2), planes.shape[1]
    if box.height >= min(longest, rows - 2):
        return box.y1, box.y2
    straight = steps[:, columns].sum(1, np.uint8) / box.width

    def reach(lines: Planes, edges: NDArray[np.float64], end: int) -> int:
        """Where the picture ends, if its lit part ends before line `end`."""
        if not 5 <= end < rows - 2:
            return end
        step = distance(lines[:, end - 2 : end - 1], lines[:, end + 1 : end + 2])
        abrupt = step // 2 > distance(lines[:, end - 5 : end - 4], lines[:, end - 3 : end - 2])
        if edges[end - 2 : end + 3].max() > 0.45 and _share(abrupt) > 0.3:
            return end
        beyond = lines[:, end + 1 : end + 7]
        flat = _share(distance(beyond, beyond[:, -1:]) <= 2) > 0.7
        if flat and _share(abrupt & (step > 20)) > 0.2 and box.height >= shortest:
            return end
        faint = end + 3 + np.flatnonzero(edges[end + 3 :] > 0.45)
        return int(min(*faint, rows, end + longest - box.height))

    lines = planes[..., columns]
    top = rows - reach(lines[:, ::-1], np.roll(straight[::-1], 1), rows - box.y1)
    return top, reach(lines, straight, box.y2)
