"""One clip gives the same records as a file, through a pipe, in segments and as arrays."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from threading import Thread

import numpy as np
import pytest

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.results.pictures import reopen_source, with_pictures
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.video.decode import streams
from avpdn_stream.video.sources import standard_input
from avpdn_stream.video.sources.opening import reopen
from tests.clips import packet_spans, remux, write_clip
from tests.command import lines_in, run_file, started, wait_for
from tests.marker import assert_on_marker, marker_pipeline, screen


def read(*sources, status="complete", **options):
    pipeline = marker_pipeline(*sources, **options)
    results = list(pipeline)
    assert pipeline.status == status
    return results


@contextmanager
def piped(data, monkeypatch):
    def write():
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(data)

    reading, writing = os.pipe()
    Thread(target=write, daemon=True).start()
    with os.fdopen(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        yield


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("index-last.mp4", {}),
        ("index-first.mp4", {"muxer_options": {"movflags": "faststart"}}),
        ("fragments.mp4", {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("a.ts", {}),
        ("a.mkv", {}),
        ("a.h264", {}),
        ("a.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p", "full_range": True}),
        ("a.y4m", {"codec": "rawvideo"}),
    ],
)
def test_a_pipe_gives_the_records_of_the_file(tmp_path, monkeypatch, name, options):
    path = write_clip(tmp_path / name, count=37, **options)
    with piped(path.read_bytes(), monkeypatch):
        results = read("-")
    assert len(results) == 37
    assert results == read(path)


def test_a_long_pipe_is_not_kept_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_KEPT", 1 << 21)
    path = write_clip(tmp_path / "a.y4m", count=150, codec="rawvideo")
    with piped(path.read_bytes(), monkeypatch):
        pipeline = marker_pipeline("-")
        assert_on_marker(results := list(pipeline))
    assert (len(results), pipeline.status) == (150, "complete")
    assert len(pipeline._feeds[0].source.media._latest) < path.stat().st_size / 2


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
def test_a_pipe_that_is_cut_short_is_damaged(tmp_path, monkeypatch, name):
    muxer = {"movflags": "faststart"} if name == "a.mp4" else None
    path = write_clip(tmp_path / name, count=30, muxer_options=muxer)
    with piped(path.read_bytes()[: sum(packet_spans(path)[20]) // 2], monkeypatch):
        assert_on_marker(read("-", status="damaged")[:19])


def test_what_cannot_be_piped_is_refused(clip, monkeypatch):
    monkeypatch.setattr(standard_input, "MAX_HELD", 1000)
    for data, cause in (
        (b"", "is empty"),
        (b"minutes\n" * 500, "not a video"),
        (bytes(128) + b"DICM", "DICOM"),
        (f"ffconcat version 1.0\nfile {clip.name}\n".encode(), "a script"),
        (clip.read_bytes(), "index at the end"),
    ):
        with piped(data, monkeypatch), pytest.raises(SourceError, match=cause):
            marker_pipeline("-")


def test_a_signal_ends_the_wait_for_a_stalled_pipe(tmp_path):
    data, out = write_clip(tmp_path / "a.mkv", count=150).read_bytes(), tmp_path / "a.jsonl"
    with started("run", "-", "--out", out, stdin=subprocess.PIPE) as run:
        run.stdin.buffer.write(data[:-2000])
        run.stdin.flush()
        wait_for(lambda: lines_in(out))
        run.send_signal(signal.SIGTERM)
        assert run.wait(30) == 143
    assert (run_file(out)["status"], run_file(out)["sources"][0]["damage"]) == ("interrupted", [])


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("case")
    return [
        write_clip(folder / f"part{9 + n}.mp4", pictures=[screen(15 * n + i) for i in range(15)])
        for n in range(3)
    ]


@pytest.mark.parametrize("given", ["in order", "by a shell", "as a folder"])
def test_a_polyp_across_the_cuts_is_one_sighting(parts, given):
    sources = {"in order": parts, "by a shell": sorted(parts), "as a folder": [parts[0].parent]}
    sightings = []
    results = read(*sources[given], join=True, on_sighting=sightings.append)
    assert [(r.frame, r.time_s) for r in results] == [(n, n / 25) for n in range(45)]
    assert_on_marker(results)
    assert len(sightings) == 1


def test_a_part_of_segments_and_its_pictures(parts, tmp_path):
    out = tmp_path / "a.jsonl"
    results = read(parts[0].parent, join=True, start=1.12, end=1.4, out=out, pixels=True)
    assert [result.frame for result in results] == list(range(28, 35))
    stored = StoredResults(out)
    for again, result in zip(
        with_pictures(stored, reopen_source(stored, "0", None)), results, strict=True
    ):
        np.testing.assert_array_equal(again.pixels(), result.pixels())


def test_segments_are_reopened_after_a_move(parts, tmp_path):
    read(*parts, join=True, out=tmp_path / "a.jsonl")
    run = StoredResults(tmp_path / "a.jsonl").run
    moved = shutil.copytree(parts[0].parent, tmp_path / "moved")
    for given in (moved, moved / parts[0].name):
        assert reopen("0", given, run).fingerprint == run.sources[0].fingerprint


def test_a_transport_stream_that_was_split_at_any_byte(tmp_path):
    whole = write_clip(tmp_path / "whole.ts", count=37)
    data, spans = whole.read_bytes(), packet_spans(whole)
    cuts = [0, spans[10][0], spans[24][0] + 100, spans[35][0], len(data)]
    pieces = [tmp_path / f"{number}.ts" for number in range(4)]
    for piece, start, end in zip(pieces, cuts, cuts[1:], strict=False):
        piece.write_bytes(data[start:end])
    assert read(*pieces, join=True) == read(whole)


def test_frames_lost_at_a_cut_are_damage(parts, tmp_path):
    late = remux(parts[1], tmp_path / "late.mkv", lambda n, packet: packet if n > 3 else None)
    pipeline = marker_pipeline(str(parts[0]), late, parts[2], join=True)
    assert pipeline.run() == "damaged"
    assert pipeline.feeds[0].damage[0].startswith("late.mkv: it starts between keyframes")


def test_videos_are_joined_only_when_asked(parts):
    with pytest.raises(UsageError, match="use batch, or --join"):
        marker_pipeline(parts[0].parent)
    with pytest.raises(UsageError, match="different video files"):
        marker_pipeline(parts[0], parts[0], join=True)


def test_arrays_give_the_boxes_of_the_file_even_from_one_buffer(clip):
    wanted = read(clip, pixels=True)

    def frames():
        buffer = np.empty((180, 320, 3), np.uint8)
        for result in wanted:
            buffer[:] = result.pixels()
            yield buffer

    sightings = []
    results = read(frames(), fps=25, on_sighting=sightings.append)
    assert [(r.frame, r.time_s) for r in results] == [(r.frame, r.time_s) for r in wanted]
    np.testing.assert_allclose(*([r.boxes[0].xyxy for r in x] for x in (results, wanted)), atol=1.5)
    assert len(sightings) == 1


def test_frames_with_their_own_times():
    pictures = [screen(index) for index in range(3)]
    results = read(zip([7.0, 7.5, 9.0], pictures, strict=True))
    assert [result.time_s for result in results] == [0, 0.5, 2]
    with pytest.raises(UsageError, match="goes back"):
        read(zip([7.0, 7.5, 7.2], pictures, strict=True))
    with pytest.raises(UsageError, match="fps"):
        read(pictures)
