"""A real RTSP server (mediamtx) on loopback, and a camera that publishes to it."""

import base64
import hashlib
import itertools
import json
import signal
import socket
import subprocess
import time
from contextlib import suppress
from threading import Event, Thread

import av

from bench.command import wait_for

# For paths that start with "locked". mediamtx cannot take a colon in a password.
USER, PASSWORD = "lab", "s3@cr#et/w0rd"


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class RtspServer:
    def __init__(self, folder, transport="tcp", **more):
        """`more` holds mediamtx's own settings."""
        self.port, self.transport, self.process = free_port(), transport, None
        self.config = folder / f"mediamtx-{self.port}.yml"
        hashed = base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
        anyone = [{"action": "publish"}, {"action": "read", "path": "~^[^l].*$"}]
        rtp_port = free_port(socket.SOCK_DGRAM) & ~1
        settings = {
            "logLevel": "error",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtpAddress": f"127.0.0.1:{rtp_port}",
            "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
            "rtspTransports": [transport],
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
            "authInternalUsers": [
                {"user": "any", "permissions": anyone},
                {"user": USER, "pass": f"sha256:{hashed}", "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }
        self.config.write_text(json.dumps(settings | more))  # JSON is YAML too.

    def url(self, path, credentials=""):
        return f"rtsp://{credentials}{'@' * bool(credentials)}127.0.0.1:{self.port}/{path}"

    def start(self):
        self.process = subprocess.Popen(["mediamtx", self.config], cwd=self.config.parent)
        wait_for(self._listening)

    def _listening(self):
        assert self.process.poll() is None, "mediamtx ended"
        return is_listening(self.port)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()


class Camera:
    """Sends a clip without B-frames round and round, in real time, and reconnects for ever."""

    def __init__(self, server, path, clip, from_frame=0):
        self.url, self.transport, self.clip = server.url(path), server.transport, clip
        self.sent = {}  # position in the clip -> when it last left, in Unix time
        self.from_frame, self.spoil, self.clock_offset = from_frame, False, 0
        self.publishing, self._stop = Event(), Event()
        self._thread = Thread(target=self._keep_sending, daemon=True)

    def _keep_sending(self):
        while not self._stop.wait(0.05):
            with suppress(av.FFmpegError, OSError):
                self._send()
            self.publishing.clear()

    def _send(self):
        options = {"rtsp_transport": self.transport, "timeout": "1000000"}
        with (
            av.open(str(self.clip)) as clip,
            av.open(self.url, "w", "rtsp", options=options) as out,
        ):
            source = clip.streams.video[0]
            stream, interval = out.add_stream_from_template(source), 1 / source.average_rate
            packets = [(bytes(p), p.is_keyframe) for p in clip.demux(source) if p.size]
            out.start_encoding()
            self.publishing.set()
            began = time.monotonic()
            for number in itertools.count():
                wait_s = began + number * interval - time.monotonic()
                if self._stop.wait(wait_s) or wait_s < -1:  # a camera does not catch up
                    return
                position = (self.from_frame + number) % len(packets)
                data, is_keyframe = packets[position]
                if self.spoil and not is_keyframe:
                    data = data[:8] + b"\xff" * (len(data) - 8)
                packet = av.Packet(data)
                packet.stream, packet.time_base = stream, interval
                packet.pts = packet.dts = number + self.clock_offset
                packet.is_keyframe = is_keyframe
                self.sent[position] = time.time()
                out.mux(packet)

    def __enter__(self):
        self._thread.start()
        assert self.publishing.wait(30), "the camera could not publish"
        return self

    def __exit__(self, *error):
        self._stop.set()
        self._thread.join()
