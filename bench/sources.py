"""Times each kind of source on a small and a large input.

    python -m bench.sources recordings   frames/s, beside a plain file with the same coded frames
    python -m bench.sources live         delay from sending a frame to its result, beside RTSP

Both use the shipped weights. `live` needs mediamtx on PATH, and libsrt for its SRT row.
"""

import io
import itertools
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from threading import Event, Thread

import av
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from avpdn_stream import AvpdnError, Detector, Pipeline, Settings
from avpdn_stream.video.synthetic import synthetic_frames
from bench.numbered import FRAMES, numbered_clip, read_number
from bench.rtsp_server import RtspServer, free_port

SIZES = {(720, 576): 12, (1920, 1080): 8}  # Each has this many rounds of one short clip.
RATE, ROUND = 25, 25
LIVE_FRAMES = 60


def encode(path, pictures, codec="libx264", pixel_format="yuv420p", **tags):
    x264 = {"preset": "veryfast", "tune": "zerolatency", "crf": "23"} if codec == "libx264" else {}
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, RATE, x264, pix_fmt=pixel_format, **tags)
        stream.height, stream.width = pictures[0].shape[:2]
        for pixels in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def repeat(clip, target, rounds, kind=None, options=None, before_each=lambda number: None):
    """Copies the clip's packets round and round, to a file or a URL."""
    with av.open(clip) as old, av.open(target, "w", kind, options) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        packets = [(bytes(each), each.is_keyframe) for each in old.demux(video=0) if each.size]
        for number in range(rounds * len(packets)):
            data, is_keyframe = packets[number % len(packets)]
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.duration = stream, Fraction(1, RATE), 1
            packet.pts, packet.dts, packet.is_keyframe = number, number, is_keyframe
            if before_each(number):
                break
            new.mux(packet)
    return target


def dicom(path, syntax, data, size, count, colours):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.VideoEndoscopicImageStorage, "1.2.3"
    dataset.Columns, dataset.Rows = size
    dataset.NumberOfFrames, dataset.FrameTime = count, 1000 / RATE
    dataset.PhotometricInterpretation, dataset.SamplesPerPixel = colours, 3
    dataset.PlanarConfiguration = dataset.PixelRepresentation = 0
    dataset.BitsAllocated = dataset.BitsStored = 8
    dataset.add_new("PixelData", "OB", data)
    dataset.save_as(path, enforce_file_format=True)
    return path


def frames_per_s(detector, *sources, **settings):
    """Opening the source is part of the time."""
    began = time.perf_counter()
    count = sum(1 for _ in Pipeline(*sources, settings=Settings(**settings), detector=detector))
    return count / (time.perf_counter() - began)


def through_a_pipe(detector, path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        sys.stdin = cat.stdout
        return frames_per_s(detector, "-")


def jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def recordings(detector, folder, size, rounds):
    pictures, count, speed = (
        [*synthetic_frames(*size, ROUND, grain=4)],
        ROUND * rounds,
        partial(frames_per_s, detector),
    )
    clip = encode(folder / "round.mp4", pictures)
    mp4, ts = (repeat(clip, folder / name, rounds) for name in ("a.mp4", "a.ts"))
    halves = [repeat(clip, folder / f"part{n}.mp4", rounds // 2) for n in range(2)]
    video = encapsulate([mp4.read_bytes()], 50, has_bot=False)
    jpegs = [*map(jpeg, pictures)] * rounds
    (mjpeg := folder / "a.mjpeg").write_bytes(b"".join(jpegs))
    pq = {"color_trc": 16, "color_primaries": 9, "colorspace": 9}
    ten_bits, hdr = (
        repeat(
            encode(folder / f"{n}.mkv", pictures, "libx264", "yuv420p10le", **tags),
            folder / f"{n}.mp4",
            rounds,
        )
        for n, tags in enumerate(({}, pq))
    )
    raw = np.stack(pictures * 2).tobytes()
    speed(clip)  # The first run warms the engine.
    plain = speed(mp4)
    yield (
        "DICOM H.264",
        speed(dicom(folder / "v", uid.MPEG4HP41F, video, size, count, "YBR_PARTIAL_420")),
        "MP4",
        plain,
    )
    yield "two segments", speed(*halves, join=True), "MP4", plain
    yield "piped MP4", through_a_pipe(detector, mp4), "MP4", plain
    yield "piped TS", through_a_pipe(detector, ts), "TS", speed(ts)
    frames = dicom(
        folder / "j", uid.JPEGBaseline8Bit, encapsulate(jpegs), size, count, "YBR_FULL_422"
    )
    yield "DICOM JPEG", speed(frames), "MJPEG", speed(mjpeg)
    yield (
        "DICOM RGB",
        speed(dicom(folder / "r", uid.ExplicitVRLittleEndian, raw, size, 2 * ROUND, "RGB")),
        "MP4",
        plain,
    )
    yield "arrays", speed(pictures * rounds, fps=RATE), "MP4", plain
    yield "HDR (PQ)", speed(hdr), "10-bit SDR", speed(ten_bits)


def delays_ms(detector, clip, url, target, kind):
    sent, delays, done, began = {}, [], Event(), time.monotonic()

    def pace(number):
        done.wait(began + number / RATE - time.monotonic())
        sent[number % FRAMES] = time.monotonic()
        return done.is_set()

    def send():
        options = {"rtsp_transport": "tcp"} if kind == "rtsp" else {"flush_packets": "1"}
        options |= {"listen": "1"} if target.startswith("http") else {}
        with suppress(av.FFmpegError, OSError):
            repeat(clip, target, 4, kind, options | {"max_delay": "0"}, pace)
        pipeline.stop()

    pipeline = Pipeline(url, detector=detector, pixels=True)
    (sender := Thread(target=send)).start()
    try:
        for result in itertools.islice(pipeline, LIVE_FRAMES):
            delays.append(1000 * (time.monotonic() - sent[read_number(result.picture)]))
    finally:
        done.set()
        sender.join()
    return delays[LIVE_FRAMES // 3 :]  # The first frames waited for the connection to be probed.


def live(detector, folder, size):
    clip = numbered_clip(*size, 8 if size[1] > 576 else 3)
    ports = {name: free_port() for name in ("rtmp", "http")}
    ports |= {name: free_port(socket.SOCK_DGRAM) for name in ("srt", "udp")}
    at = {name: f"{name}://127.0.0.1:{port}" for name, port in ports.items()}
    offered = {f"{name}Address": f"127.0.0.1:{ports[name]}" for name in ("rtmp", "srt")}
    server = RtspServer(folder, rtmp=True, srt=True, **offered)
    published = server.url("room"), "rtsp"
    routes = {
        "rtsp": (server.url("room"), *published),
        "rtmp": (f"{at['rtmp']}/room", *published),
        "srt, latency 120 ms": (f"{at['srt']}?streamid=read:room", *published),
        "udp": (at["udp"], f"{at['udp']}?pkt_size=1316&localaddr=127.0.0.1", "mpegts"),
        "http, MPEG-TS": (at["http"], at["http"], "mpegts"),
    }
    with server:
        for name, route in routes.items():
            try:
                median, p95 = np.percentile(delays_ms(detector, clip, *route), [50, 95])
                yield f"{name:22}{median:6.0f} ms median{p95:6.0f} ms at the 95th percentile"
            except AvpdnError as error:
                yield f"{name:22}not measured: {error}"


def main(part):
    detector = Detector()
    print(detector.describe())
    for size, rounds in SIZES.items():
        print("\n{}x{}".format(*size))
        with tempfile.TemporaryDirectory() as folder:
            if part == "live":
                print(*live(detector, Path(folder), size), sep="\n")
                continue
            for name, speed, other, plain in recordings(detector, Path(folder), size, rounds):
                print(
                    f"{name:14}{speed:6.0f} frames/s{speed / plain:6.0%} of {other} ({plain:.0f})"
                )


if __name__ == "__main__":
    if sys.argv[1:] not in (["recordings"], ["live"]):
        sys.exit(__doc__)
    main(sys.argv[1])
