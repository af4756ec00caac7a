"""The RTSP server and the camera of bench/, with a skip where mediamtx is not installed."""

from bench import rtsp_server
from bench.rtsp_server import PASSWORD, USER, Camera, free_port
from tests.command import program

__all__ = ["PASSWORD", "USER", "Camera", "RtspServer", "free_port"]


class RtspServer(rtsp_server.RtspServer):
    def start(self):
        program("mediamtx")
        super().start()
