"""muster.torch.device_mesh() and process_group(), with gloo. bridge_ranks.py has the checks."""

import sys
from pathlib import Path

from support.manual import block


def test_pytorch_runs_on_musters_meshes_and_groups(dist, processes, store):
    ranks = Path(__file__).with_name("bridge_ranks.py")
    manual = block("docs/pytorch.md", "device_mesh(").text
    env = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
    output = processes.start(sys.executable, ranks, store.addr, manual, env=env).finish().out
    assert output.count("passed: training") == 4
