"""The benchmark's own machinery, at sizes that take a moment. Nothing here looks at a speed."""

import json
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "bench"))
import peers
import startup
from results import Results


def test_peers_take_turns_nine_times_where_a_small_difference_decides(tmp_path):
    order = []
    trials = {name: lambda name=name: order.append(name) or {"seconds": 1} for name in "ab"}
    Results(5, tmp_path, "a machine").observe(trials, times=2)
    assert "".join(order) == "abba" * 4 + "ab"


def test_an_interrupted_run_keeps_its_runs_and_verdicts(tmp_path, capsys):
    def interrupt():
        raise KeyboardInterrupt

    results = Results(5, tmp_path, "a machine")
    results.judge("some work", "2 times", "3 times", False)
    with pytest.raises(KeyboardInterrupt):
        results.observe({"first": lambda: {"seconds": 1.5}, "second": interrupt})
    assert capsys.readouterr().out == "some work: 2 times; target 3 times: MISSED\n"
    saved = json.loads((tmp_path / "results.json").read_text())
    assert saved["others"] == {"first": [{"seconds": 1.5}], "second": []}
    assert "| some work | 2 times  | 3 times | **no** |" in (tmp_path / "results.md").read_text()


@pytest.mark.parametrize(("peer", "journal"), [("Muster", True), (peers.IN_MEMORY, False)])
def test_the_store_has_a_journal_unless_its_row_says_otherwise(peer, journal):
    with peers.PEERS[peer][0]() as server:
        folders = {fd.resolve().parent.parent for fd in Path(f"/proc/{server.pid}/fd").iterdir()}
    assert (peers.BIN.parent in folders) == journal


def test_replaying_workers_go_through_their_gateways_and_the_store_counts_the_requests():
    nodes, ranks = 2, 2 * startup.EACH
    # Each rank adds and sets, and each node must at least fetch the other's keys.
    assert startup.through_gateways("gloo", nodes)["requests"] > 2 * ranks
