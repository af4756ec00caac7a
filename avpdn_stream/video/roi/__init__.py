"""The picture area: where the endoscope's picture is among borders, text panels and insets."""

from avpdn_stream.video.roi.finding import area_of_still, look_for_area, thumbnail_size
from avpdn_stream.video.roi.following import AreaChooser

__all__ = ["AreaChooser", "area_of_still", "look_for_area", "thumbnail_size"]
