from contextlib import nullcontext
from pathlib import Path

import pytest

from avpdn_stream import Pipeline
from avpdn_stream.cli.pipeline_file import read_pipeline_file
from avpdn_stream.core.errors import UsageError
from avpdn_stream.sinks.paths import Writers
from tests.command import avpdn, records, run_file
from tests.marker import marker_detector

PIPELINES = Path(__file__).parents[2] / "pipelines"


@pytest.mark.parametrize(("name", "feeds"), [("one-room", 1), ("several-rooms", 3)])
def test_shipped_live_files_are_valid(name, feeds, monkeypatch):
    for variable in ("CAMERA_PASSWORD", "CAMERA_HOST", "ROOM1_HOST", "ROOM2_HOST", "ROOM3_HOST"):
        monkeypatch.setenv(variable, "127.0.0.1")
    sources, settings = read_pipeline_file(PIPELINES / f"{name}.toml")
    assert len(Pipeline(*sources, detector=marker_detector(settings=settings)).feeds) == feeds


def test_flags_win_over_the_file(clip, tmp_path):
    file = PIPELINES / "recording.toml"
    done = avpdn("run", "--pipeline", file, f"case={clip}", "--hold-s", 0, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(records(tmp_path / "results/case.jsonl")) == 37
    assert run_file(tmp_path / "results/case.jsonl")["settings"]["hold_s"] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[detect]\ntreshold = 0.5", "unknown key detect.treshold; did you mean detect.threshold?"),
        ("[track]\nthreshold = 0.5", "did you mean detect.threshold?"),
        ("[detekt]\nthreshold = 0.5", "unknown section [detekt]; did you mean detect?"),
        ("threshold = 0.5", "did you mean detect.threshold?"),
        ('[detect]\ndevice = "cdua"', "not 'cdua'; did you mean cuda?"),
        ("[detect]\nthreshold = 50", "detect.threshold must be a number from 0 to 1, not 50"),
        ('[sinks]\noverwrite = "no"', "sinks.overwrite must be true or false"),
        ("[decode]\nsources = [1]", "decode.sources must be a list"),
        ('[sinks]\nout = "C:\\Users\\a"', "single quotes"),
        ('[sinks]\nout = "C:\\results\\new"', "single quotes"),
        ("[[sinks]]", "as [sinks]"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        read_pipeline_file(tmp_path / "a.toml")
    assert message in str(raised.value)


def test_a_file_from_notepad(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbf[decode]\r\nroi = [1, 2, 30, 40]\r\n")
    assert read_pipeline_file(tmp_path / "a.toml")[1].roi == "1,2,30,40"


def test_timed_paths_start_anew_each_hour_and_on_restart(tmp_path):
    def names(*moments):
        clock = iter(moments).__next__
        with Writers(
            f"{tmp_path}/{{time}}", lambda p, _: nullcontext(p.touch() or p), clock
        ) as files:
            return [files["a"].name[9:] for _ in moments]

    assert names(10, 3599, 3603, 3604) == ["000010Z", "000010Z", "010000Z", "010000Z"]
    assert names(3600) == ["010001Z"]
