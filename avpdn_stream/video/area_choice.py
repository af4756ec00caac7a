"""Applies `--roi` to one source's pictures."""

from collections.abc import Iterable

from avpdn_stream.errors import UsageError
from avpdn_stream.video.geometry import Rect
from avpdn_stream.video.picture import Picture, area_of_still, look_for_area, whole
from avpdn_stream.video.picture_area import Finding, PictureArea


class AreaChooser:
    def __init__(self, roi: str, *, stills: bool) -> None:
        self.roi, self.stills = roi, stills
        self.fixed = None if roi in ("auto", "full") else Rect(*map(int, roi.split(",")))
        if self.fixed is not None and min(self.fixed.width, self.fixed.height) < 2:
            raise UsageError(f"roi {roi} is empty: it is X1,Y1,X2,Y2, not a corner and a size")
        self._previewed: list[tuple[Rect, Finding]] = []
        self._followed: PictureArea | None = None

    def preview(self, pictures: Iterable[Picture]) -> None:
        """Lets a video have its true area from the first frame, however it opens."""
        if self.roi == "auto" and not self.stills:
            findings = ((whole(picture), look_for_area(picture)) for picture in pictures)
            self._previewed = [(frame, finding) for frame, finding in findings if finding]

    def check(self, frame: Rect) -> Rect:
        """The fixed area, as far as it lies in this frame."""
        area = frame if self.fixed is None else self.fixed & frame
        if self.fixed is not None and min(area.width, area.height) < 2:
            raise UsageError(f"roi {self.roi} lies outside the {frame.width}x{frame.height} frame")
        return area

    def area_of(self, picture: Picture) -> Rect:
        """Call once for each picture, in order."""
        frame = whole(picture)
        if self.roi != "auto":
            return self.check(frame)
        if self.stills:
            return area_of_still(picture)
        if self._followed is None or self._followed.whole != frame:
            preview = [finding for size, finding in self._previewed if size == frame]
            self._followed = PictureArea(frame.width, frame.height, preview)
        if self._followed.wants_look():
            self._followed.update(look_for_area(picture))
        return self._followed.current
