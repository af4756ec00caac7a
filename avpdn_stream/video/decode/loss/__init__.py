"""Loss that FFmpeg passes over in silence, for each kind of container."""

from pathlib import Path

import av

from avpdn_stream.video.decode.loss.avi import AviIndex
from avpdn_stream.video.decode.loss.flagged import Flagged, Matroska, Mp4
from avpdn_stream.video.decode.loss.transport_stream import Continuity


def watch_for_loss(path: Path, stream: av.VideoStream) -> Continuity | AviIndex | Flagged:
    """Ask its `lost_before` of each packet in turn, and then its `is_cut_short`."""
    kind = stream.container.format.name.partition(",")[0]
    if kind == "mpegts":
        return Continuity(path, stream.id)
    if kind == "avi":
        return AviIndex(stream)
    return {"mov": Mp4, "matroska": Matroska}.get(kind, Flagged)(path, stream)
