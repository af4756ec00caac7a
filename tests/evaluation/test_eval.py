import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from avpdn_stream.core.boxes import Box, Rect
from avpdn_stream.core.records import Result
from avpdn_stream.datasets.clip import Clip, Example
from avpdn_stream.datasets.labels import Label, no_polyps
from avpdn_stream.datasets.opening import open_data_set
from avpdn_stream.evaluation import matching, outputs
from avpdn_stream.evaluation.frame_metrics import FrameMetrics, interval, point_estimates, resample
from avpdn_stream.evaluation.origin import Stored
from avpdn_stream.evaluation.scoring import Truth, evaluate
from avpdn_stream.evaluation.worst import FALSE, MISSED, Worst, write_sheet
from tests import layouts
from tests.clips import write_clip
from tests.command import avpdn, records
from tests.layouts import put
from tests.marker import HEIGHT, WIDTH, marker_box, marker_pipeline, screen


def scored(*arguments):
    done = avpdn("eval", *arguments, "--out", "-")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["data_sets"][0]


def metrics_of(frames, group_of=str):
    matcher = matching.Matcher("ab")
    for number, (labels, boxes) in enumerate(frames):
        matcher.add(group_of(number), labels, boxes)
    return FrameMetrics(matcher.finish())


@pytest.fixture(scope="module")
def random_frames():
    random, frames = np.random.default_rng(0), []
    scores = iter(random.permutation(1000) / 1000 + 0.0005)  # no two at one level of a draw
    for _ in range(120):
        corners = random.uniform(0, 200, (random.integers(3), 2))
        labels = [
            Label((*c, *c + 60), random.choice(["a", "b"]), None, random.random() < 0.1)
            for c in corners
        ]
        near = [*labels, *labels[:1], Label((9, 9, 70, 70), "a")][random.integers(2) :]
        boxes = [Box(tuple(e.xyxy + random.normal(0, 5, 4)), next(scores), e.name) for e in near]
        frames.append((labels, boxes))
    return frames


def test_ap_is_that_of_a_plain_pycocotools_run(random_frames, monkeypatch):
    def annotation(image, xyxy, name):
        box = [*xyxy[:2], *np.subtract(xyxy[2:], xyxy[:2])]
        return {"image_id": image, "category_id": "ab".index(name), "bbox": box, "area": 1}

    true, found, truth = [], [], COCO()
    for n, (labels, boxes) in enumerate(random_frames):
        true += [annotation(n, e.xyxy, e.name) | {"iscrowd": int(e.ignored)} for e in labels]
        found += [annotation(n, e.xyxy, e.label) | {"score": e.score} for e in boxes]
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(len(random_frames))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [each | {"id": n} for n, each in enumerate(true, 1)],
    }
    truth.createIndex()
    plain = COCOeval(truth, truth.loadRes(found), "bbox")
    plain.evaluate(), plain.accumulate(), plain.summarize()
    monkeypatch.setattr(matching, "CHUNK", 7)
    metrics = metrics_of(random_frames)
    wanted = pytest.approx({"ap50_95": plain.stats[0], "ap50": plain.stats[1]})
    assert 0.1 < plain.stats[0] < plain.stats[1] < 0.9
    assert {"ap50_95": metrics.ap50_95, "ap50": metrics.ap50} == wanted
    assert point_estimates(metrics.ap_measures(), metrics.groups) == wanted


def test_more_frames_of_the_same_sequences_narrow_no_interval(random_frames):
    def width(metrics):
        return np.ptp(interval(resample(metrics.measures_at(0.5), metrics.groups)["recall"]))

    once, repeated = metrics_of(random_frames), random_frames * 9
    assert width(metrics_of(repeated, lambda n: str(n % 120))) == pytest.approx(width(once))
    assert width(metrics_of(repeated)) < width(once) / 2


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Four seconds. One polyp is boxed from 0.4 s after it appears, and one never."""
    folder = tmp_path_factory.mktemp("video")
    write_clip(folder / "case.mp4", count=100)
    labels = [[marker_box(n)] if 10 <= n < 40 else [[9, 9, 40, 40]] * (n >= 90) for n in range(100)]
    put(folder / "case.json", {"frames": labels})
    lines = []
    for n in range(100):
        true, false = (
            {"xyxy": marker_box(n), "score": 0.9},
            {"xyxy": [9, 140, 30, 170], "score": 0.55},
        )
        boxes = [
            box | {"label": "polyp"} for box in [true] * (20 <= n < 40) + [false] * (60 <= n < 75)
        ]
        frame = {"feed": "0", "frame": n, "time_s": n / 25, "width": WIDTH, "height": HEIGHT}
        lines.append(json.dumps(frame | {"roi": [0, 0, WIDTH, HEIGHT], "boxes": boxes}) + "\n")
    return folder / "case.mp4", put(folder / "boxes.jsonl", "".join(lines))


def test_video_measures_worked_out_by_hand(video):
    flags = ("--written-at", 0, "--threshold", 0.5, "--alert-threshold", 0.5, "--false-alerts", 1)
    found = scored(video[0], "--results", video[1], *flags)
    wanted = {
        "precision": 20 / 35,
        "recall": 20 / 40,
        "ap50": 51 / 101,
        "polyp_free_with_box": 15 / 60,
        "polyps_found": 1 / 2,
        "first_box_s": 0.4,
        "first_alert_s": 0.6,
        "false_alerts_per_minute": 15,
    }
    assert {key: found["measures"][key] for key in wanted} == pytest.approx(wanted, abs=1e-5)
    assert found["for_false_alerts"]["alert_threshold"] == 0.56
    assert found["intervals"]["recall"] is None  # one sequence


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[:-3], "3 of 100 labelled frames have no result"),
        (lambda lines: lines + lines[:1], "two records for"),
        (lambda lines: [line.replace("320", "640") for line in lines], "is 320x180"),
    ],
)
def test_results_that_do_not_fit_are_refused(change, message, video, tmp_path):
    results = put(tmp_path / "a.jsonl", "\n".join(change(video[1].read_text().splitlines())))
    done = avpdn("eval", video[0], "--results", results)
    assert done.returncode == 1 and message in done.stderr


@pytest.mark.parametrize(("threshold", "ap50"), [(0.01, 1), (0.02, None)])
def test_ap_needs_results_written_at_a_low_threshold(threshold, ap50, tmp_path):
    layouts.kumc(tmp_path)  # its train split has a sequence 1 too
    for split in ("train", "test"):
        out = tmp_path / f"results/{split}.jsonl"
        marker_pipeline(tmp_path / f"{split}2019/Image/1", out=out, threshold=threshold).run()
    found = scored(tmp_path, "--results", tmp_path / "results")
    assert (found["frames"], found["measures"]["recall"], found["measures"]["ap50"]) == (3, 1, ap50)
    assert ("AP is withheld" in " ".join(found["notes"])) == (ap50 is None)


def test_results_of_stills_are_tracked_and_unlabelled_frames_keep_their_time(tmp_path):
    for n in range(20):
        layouts.put_frame(tmp_path / f"data/Images/7/{n}.jpg", 3 * (n // 9) + 1)
        if not 2 <= n < 8:
            box = " ".join(map(str, marker_box(3 * (n // 9) + 1)))
            put(tmp_path / f"data/Annotations/7/{n}.txt", f"1\n{box}")
    marker_pipeline(tmp_path / "data/Images/7", out=tmp_path / "a.jsonl").run()
    found = scored(tmp_path / "data", "--results", tmp_path / "a.jsonl")
    assert (found["frames"], found["measures"]["polyps_found"]) == (14, 1)
    assert found["minutes"] == pytest.approx(20 / 25 / 60, abs=1e-3)


def test_another_videos_results_are_refused(video, tmp_path):
    marker_pipeline(write_clip(tmp_path / "b.mp4", count=100), out=tmp_path / "b.jsonl").run()
    assert "have no result" in avpdn("eval", video[0], "--results", tmp_path / "b.jsonl").stderr


def test_weights_score_as_their_own_stored_results_do(tmp_path):
    video = write_clip(tmp_path / "a.mp4", pictures=[screen(n, marked=False) for n in range(25)])
    assert avpdn("run", video, "--threshold", 0.01, "--out", tmp_path / "a.jsonl").returncode == 0
    best = [[box["xyxy"] for box in each["boxes"][:1]] for each in records(tmp_path / "a.jsonl")]
    put(tmp_path / "a.json", {"frames": best[:20] + [[]] * 5})
    direct, stored = scored(video), scored(video, "--results", tmp_path / "a.jsonl")
    assert direct["measures"].pop("frames_per_s") > 0 < stored["measures"].pop("frames_per_s")
    assert direct == stored
    assert direct["measures"]["ap50"] > 0.3


def test_outputs_hold_pixels_only_on_request_and_replace_nothing(tmp_path):
    layouts.ldpolypvideo(data := tmp_path / "<i>$x^$")
    command = ("eval", data, "--split", "train", "--out", out := tmp_path / "out")
    done = avpdn(*command)
    assert done.returncode == 0, done.stderr
    assert "false alerts per minute" in done.stdout and " to " in done.stdout
    assert {path.name for path in out.iterdir()} == {"eval.json", "pr.png", "froc.png"}
    assert avpdn(*command).returncode == 2
    assert avpdn(*command, "--overwrite", "--worst", 3, "--threshold", 1).returncode == 0
    sheet = (out / "errors.html").read_text()
    assert "missed polyps (2)" in sheet and "data:image/jpeg" in sheet and "<i>" not in sheet


def test_sizes_scenes_and_recall_at_3_percent_worked_out_by_hand(tmp_path):
    """The picture area is 100 by 100. A hundred polyp-free frames have a false positive each."""
    small, large = [10, 10, 20, 20], [10, 10, 60, 60]
    frames = [([small], small, 0.3), ([small], small, 0.45), ([large], large, 0.9)]
    frames += [([], [50, 50, 70, 70], 0.42 - n / 250) for n in range(100)]
    write_clip(tmp_path / "a.mp4", count=len(frames))
    put(tmp_path / "a.json", {"frames": [labels for labels, _, _ in frames]})
    lines = [
        {"feed": "0", "frame": n, "time_s": n / 25, "width": WIDTH, "height": HEIGHT}
        | {"roi": [0, 0, 100, 100], "scene": "inside" if n < 100 else "outside"}
        | {"boxes": [{"xyxy": box, "score": round(score, 3), "label": "polyp"}]}
        for n, (_, box, score) in enumerate(frames)
    ]
    results = put(tmp_path / "a.jsonl", "\n".join(map(json.dumps, lines)))
    found = scored(tmp_path / "a.mp4", "--results", results, "--written-at", 0, "--threshold", 0.4)
    counts = {"small_labels": 2, "medium_labels": 0, "inside_frames": 100, "outside_frames": 3}
    assert {key: found[key] for key in counts} == counts
    wanted = {"recall_small": 0.5, "recall_medium": None, "recall_large": 1, "ap50_small": 1}
    wanted |= {"recall_at_3_percent": 2 / 3, "threshold_at_3_percent": 0.4081}
    assert {key: found["measures"][key] for key in wanted} == pytest.approx(wanted, abs=1e-5)


def test_old_outputs_survive_a_failure_while_writing(video, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    old = {put(path, "old") for path in outputs.output_files(tmp_path)}
    origin = Stored([video[1]], {}, 0)
    done = evaluate(Truth(open_data_set(video[0]), None), origin, worst=1)
    monkeypatch.setattr(outputs, "write_sheet", fail)
    with pytest.raises(OSError, match="No space"):
        outputs.write_outputs(tmp_path, [done], origin, None)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(old, "old")


@pytest.mark.parametrize("unlabelled", [(), range(8, 45)])
def test_sightings_are_those_of_a_runs_events(unlabelled, tmp_path):
    """Frames without labels keep a track going, as they do in a run."""
    for n in range(90):
        marked = n < 52 or n >= 82
        put(tmp_path / f"data/Images/7/{n}.jpg", screen(n % 52, marked=marked))
        if n not in unlabelled:
            box = " ".join(map(str, marker_box(n)))
            put(tmp_path / f"data/Annotations/7/{n}.txt", f"1\n{box}" if n < 52 else "0")
    frames, tracking = tmp_path / "data/Images/7", {"hold_s": 0.5, "alert_threshold": 0.5}
    marker_pipeline(frames, fps=25, events=tmp_path / "events.jsonl", **tracking).run()
    marker_pipeline(frames, fps=25, out=tmp_path / "a.jsonl", threshold=0.01).run()
    origin = Stored([tmp_path / "a.jsonl"], tracking, None)
    totals = evaluate(Truth(open_data_set(tmp_path / "data"), None), origin).events.totals()
    assert totals["sightings"] == len(records(tmp_path / "events.jsonl")) == 2
    assert totals["false_alerts"] == 1


def worst_of(frames, folder=None, scene=None):
    worst, clip = Worst(3, 0.5), Clip(name="<a>", path=folder, files=[], read=no_polyps)
    size = {"width": WIDTH, "height": HEIGHT, "roi": Rect(0, 0, WIDTH, HEIGHT)}
    for n, (labels, boxes) in enumerate(frames):
        result = Result(feed="0", frame=n, time_s=None, boxes=boxes, scene=scene, **size)
        worst.add(Example(clip, f"{n}.jpg"), labels, boxes, result)
    return worst


def test_the_errors_page_counts_as_the_metrics_do(random_frames):
    totals, measures = worst_of(random_frames).totals, metrics_of(random_frames).at(0.5)
    assert totals[FALSE] == round(measures["false_boxes_per_frame"] * len(random_frames)) > 9
    assert totals[MISSED] == round((1 - measures["recall"]) * totals["labels"]) > 9


def test_a_miss_names_the_box_on_it_and_the_room_gets_no_picture(tmp_path):
    layouts.put_frame(tmp_path / "0.jpg", 1)
    x1, y1, x2, y2 = marker_box(1)
    frames = [([Label((x1, y1, x2, y2))], [Box((x1, y1, (3 * x1 + x2) / 4, y2), 0.93, "polyp")])]
    write_sheet(page := tmp_path / "errors.html", {"set": worst_of(frames, tmp_path)})
    text = page.read_text()
    assert "A box on it scores 0.93, but their IoU is only 0.25." in text
    assert "1 of 1 label is missed" in text and "&lt;a&gt;" in text and "<a>" not in text
    write_sheet(page, {"set": worst_of(frames, tmp_path, "outside")})
    assert "data:image/jpeg" not in page.read_text() and "outside the body" in page.read_text()
