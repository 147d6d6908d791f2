"""The GPU bundle's benchmark, on the stand-in for NCCL. Its times mean nothing here."""

import re
import sys

from support import BUILD


def test_each_way_of_opening_a_mesh_sums_along_every_axis(processes, backends):
    env = backends.standin() | {"GPUS": 1, "STANDIN_GPUS": 1}
    options = "--rounds=1", "--warm-ups=0", "--torch=none"
    table = processes.start(sys.executable, BUILD / "gpu/bench", *options, env=env).finish().out
    ways = re.findall(r"^\| muster-run, axes (.+?) \| \d+\.\d+ s", table, re.M)
    assert ways == ["in turn", "in one NCCL group", "by splitting"]
    assert len(backends.calls("split")) == 8 * 3
