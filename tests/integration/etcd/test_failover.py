"""Whole jobs across the loss of their leader. `./dev campaign failovers` is the long form."""

import contextlib
import re
import sys

from support import ROOT
from support.failovers import fail_over_under_load
from support.launchers import Launchers, said

TRAIN = ROOT / "tests/integration/durability/keep_training.py"
SLOW = 180  # Seconds. Each worker imports PyTorch.


def test_a_busy_job_sees_one_history_across_a_crash_a_pause_and_a_partition(processes, tmp_path):
    faults = "kill_machine", "pause", "cut_from_etcd"
    calls, collectives = fail_over_under_load(processes, tmp_path, faults, seed=1)
    assert calls > 0
    assert collectives > 0


def test_unmodified_pytorch_trains_on_and_makes_new_groups(etcd, start_stores, processes, tmp_path):
    def all_say(words):
        for node in nodes:
            node.wait_for_output(words, SLOW)

    stores = start_stores(etcd, 2, lease=1)
    with contextlib.closing(Launchers(processes, tmp_path)) as launchers:
        words = "--nnodes=2", f"--rdzv-endpoint={stores.addr}", "--rdzv-id=job", TRAIN, 2
        env = {"PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
        nodes = [launchers.start(*words, host=f"n{node}", env=env) for node in range(2)]
        launchers.release("go0")
        all_say("before step 1")
        stores.leader().kill()
        launchers.release("go1")
        losses = [re.findall(r"^loss (.*)", node.finish().out, re.MULTILINE) for node in nodes]
    assert losses[0] == losses[1]
    before, after = map(float, losses[0])
    assert before > after
    for node in nodes:
        assert node.out.count("before step 0") == 1, said(node)
        assert "connected to the store again" in said(node)
