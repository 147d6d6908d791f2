"""The metrics, and the alerts, dashboard and manual that rest on them."""

import json
import re
import signal
from pathlib import Path

import pytest

import muster
from support import ROOT, together, wait_until
from support.installed import installed
from support.samples import Launchers

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/muster.json").read_text())


@pytest.fixture
def promtool(processes):
    program = installed("prometheus") / "usr/bin/promtool"
    return lambda *arguments, **options: processes.run(program, *arguments, **options)


def test_promtool_accepts_the_metrics_whatever_the_names(store, site, worlds, promtool, tmp_path):
    for name in ('a"} 1\nforged{b="', "back\\slash", "é\u202e"):
        worlds(1, job=name)[0].progress(3)
    for name in (b"\xff", b"\\xff"):
        store.ctl("set", "--job", name, "key", "value")
    assert sum(series.startswith("muster_job_state") for series in site.metrics()) == 5
    (tmp_path / "metrics").write_text(text := site.get("/metrics").text)
    assert not re.search("^forged", text, re.MULTILINE)
    with (tmp_path / "metrics").open() as metrics:
        assert promtool("check", "metrics", stdin=metrics).err == ""


def test_metrics_follow_a_job(site, worlds):
    ranks = worlds(3, hosts=["n1", "n1", "n2"])
    together(lambda rank: rank.barrier(), ranks)
    with pytest.raises(muster.Timeout):
        ranks[0].barrier(timeout=0.01)
    ranks[0].set("key", "value")
    ranks[2].leave()
    wanted = {
        'muster_store_state{state="ready"}': 1,
        'muster_store_state{state="standby"}': 0,
        'muster_jobs{state="running"}': 1,
        'muster_job_state{muster_job="job",state="running"}': 1,
        'muster_job_ranks{muster_job="job",state="left"}': 1,
        'muster_job_nodes{muster_job="job"}': 2,
        'muster_job_keys{muster_job="job"}': 1,
        'muster_job_generations_total{muster_job="job"}': 1,
        'muster_job_collectives_total{muster_job="job",outcome="completed"}': 1,
        'muster_job_collectives_total{muster_job="job",outcome="failed"}': 1,
    }
    metrics = site.metrics()
    assert {series: metrics.get(series) for series in wanted} == wanted
    assert 1e6 < metrics["process_resident_memory_bytes"] < 1e10
    wait_until(lambda: site.metrics()["muster_connections"] == 2)


def test_what_a_slow_rank_costs_at_pytorchs_collectives_is_counted(store, site):
    arrivals = {"group": "0", "group_size": 2, "first": 1, "gaps_us": [100_000] * 10}
    with Launchers(store, hosts=1) as job:
        late = [{"rank": rank, "first_us": rank * 20_000, **arrivals} for rank in (0, 1)]
        job.report(lambda rank: {}, arrivals=late)
        cost = site.metrics()['muster_job_straggler_seconds_total{muster_job="job",host="node0"}']
        assert cost == 0.2
        assert " ".join(store.ctl("stragglers").out.split()).endswith("10 of 10 200 ms 20 ms 1")
        assert "slowest" not in store.ctl("status").out


def test_a_stall_of_the_store_is_counted(store, site):
    before = site.metrics()["muster_stalled_seconds_total"]
    store.process.send_signal(signal.SIGSTOP)
    with site.connect() as connection, pytest.raises(TimeoutError):
        connection.settimeout(0.5)
        connection.recv(1)
    store.process.send_signal(signal.SIGCONT)
    metrics = site.metrics()
    assert before + 0.2 < metrics["muster_stalled_seconds_total"] < metrics["muster_uptime_seconds"]


def test_many_jobs_give_a_bounded_number_of_series(store, site, worlds):
    for number in range(250):
        with muster.connect(store.addr, f"idle {number}") as keys:
            keys.set("key", "value")
    worlds(2, job="the last, but at work")
    metrics = site.metrics()
    listed = set(re.findall(r'muster_job="([^"]*)"', " ".join(metrics)))
    assert len(listed) == 200
    assert "the last, but at work" in listed
    assert metrics["muster_jobs_omitted"] == 51
    assert metrics['muster_jobs{state="idle"}'] == 250


def test_the_alerts_fire_when_they_should(promtool):
    cases = Path(__file__).with_name("alerts_test.yml")
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", cases)
    for alert in re.findall(r"alert: (\w+)", ALERTS.read_text()):
        assert f'alertname="{alert}"' in cases.read_text()


def dashboard_queries():
    return [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def test_the_dashboards_queries_are_promql(promtool, tmp_path):
    rules = [
        {"record": f"query:{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(dashboard_queries())
    ]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    assert f"{len(rules)} rules found" in promtool("check", "rules", tmp_path / "rules.yml").out


def metrics_in(query):
    """The names that are left without strings, labels, durations, functions and operators."""
    query = re.sub(r'"[^"]*"|\{[^}]*\}|\[[^]]*\]|\b(by|on) \([^)]*\)', " ", query)
    return set(re.findall(r"\b[a-z_]\w*\b(?!\s*\()", query)) - {"or", "unless", "up"}


def test_dashboard_alerts_and_manual_name_only_metrics_that_exist(site):
    served = set(re.findall(r"^# TYPE (\w+)", site.get("/metrics").text, re.MULTILINE))
    alerts = re.findall(r"expr: (.*?)\n +(?:for|labels):", ALERTS.read_text(), re.DOTALL)
    variables = re.findall(r"label_values\((\w+)", json.dumps(DASHBOARD["templating"]))
    assert alerts
    assert variables
    for query in (*dashboard_queries(), *alerts, *variables):
        assert metrics_in(query) <= served, query
        assert metrics_in(query) or query.startswith("up{"), query
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"`((?:muster|process)_\w+)[`{]", manual)) - {"muster_job"} <= served
