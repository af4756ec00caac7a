"""What marks a file in a folder as a video."""

VIDEO_SUFFIXES = frozenset(
    """.mp4 .m4v .mov .mkv .webm .avi .ts .mts .m2ts .m2t .mpg .mpeg .m2v .vob .mxf .wmv .asf .flv
    .dv .3gp .ogv .h264 .264 .h265 .265 .hevc .mjpeg .mjpg""".split()  # noqa: SIM905
)
