import json
import re
import subprocess
from pathlib import Path
from threading import Event
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from avpdn_stream.sinks import metrics
from tests.command import program, wait_for
from tests.marker import MarkerEngine, in_background, wait_for_more

PIPELINES = Path(__file__).parents[2] / "pipelines"


def promtool(*arguments, **options):
    done = subprocess.run(
        [program("promtool"), *arguments], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def running(server, camera):
    sources = f"on={camera.url}", f"off={server.url('off')}"
    with in_background(*sources, metrics_port=0) as (pipeline, results):
        wait_for_more(results, 15)
        yield pipeline.urls.get("metrics")


def test_metrics_are_well_formed_and_true_and_the_queries_use_them(running):
    text = urlopen(f"{running}/metrics").read().decode()
    promtool("check", "metrics", input=text)
    samples = [
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    ]
    value = {(s.name.removeprefix("avpdn_"), s.labels.get("feed")): s.value for s in samples}
    assert running.startswith("http://127.0.0.1:")
    assert all(sample.name.startswith("avpdn_") for sample in samples)
    assert (value["feed_up", "on"], value["feed_up", "off"]) == (1, 0)
    assert (value["alerts_total", "on"], value["frames_decoded_total", "off"]) == (1, 0)
    assert min(value[n, "on"] for n in ("frames_processed_total", "detections_total")) >= 15
    assert value["delay_seconds_count", "on"] >= 14

    panels = json.loads((PIPELINES / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    for query in [*queries, (PIPELINES / "alert-rules.yml").read_text()]:
        named = set(re.findall(r"avpdn_\w+", query))
        assert named and named <= {sample.name for sample in samples}, query


def test_dashboard_queries_parse(tmp_path):
    panels = json.loads((PIPELINES / "grafana-dashboard.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "1m") for p in panels for t in p["targets"]]
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def test_alert_rules():
    promtool("test", "rules", Path(__file__).with_name("alert-rules-test.yml"))


def test_health_is_about_the_detector_not_the_feeds(server, camera, monkeypatch):
    class Hanging(MarkerEngine):
        def __call__(self, pictures):
            working.wait()
            return super().__call__(pictures)

    working, sources = Event(), (f"on={camera.url}", f"off={server.url('off')}")
    working.set()
    with in_background(*sources, metrics_port=0, engine=Hanging()) as (pipeline, results):
        wait_for_more(results, 1)
        url = f"{pipeline.urls.get('metrics')}/healthz"
        assert json.load(urlopen(url)) == {
            "status": "ok",
            "feeds": {"on": "live", "off": "no signal"},
        }
        monkeypatch.setattr(metrics, "STALLED_S", 1)
        working.clear()
        try:
            with pytest.raises(HTTPError, match="503"):
                wait_for(lambda: not urlopen(url))
        finally:
            working.set()
