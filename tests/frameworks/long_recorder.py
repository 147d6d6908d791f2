"""The hook reads the newest PyTorch's flight recorders: `./dev campaign frameworks`."""

import pytest

from hangs.job.orders import Order
from hangs.plan import Plan
from hangs.run import Site
from support import PATIENCE, ROOT
from support.installed import installed

# PyTorch records nccl2 as it does this backend, which needs no GPU.
OWN_RECORDER = """
import sys, torch, torch.distributed as dist, torch.testing._internal.distributed.fake_pg
sys.path.append(sys.argv[1])
from _muster_groups import ProcessGroups

dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=4)
recorder = torch._C._distributed_c10d.FlightRecorderHook.attach(dist.group.WORLD, [0, 1, 2, 3])
groups = ProcessGroups("0", "4")
before = groups.counters()
assert not groups.completed()
dist.all_reduce(torch.ones(3))
assert groups.counters() != before and groups.completed() and groups.unavailable == ""
print(*(entry["profiling_name"] for entry in groups.entries()))
"""


@pytest.fixture
def newest():
    return installed("frameworks") / "bin/python"


def test_a_backend_with_a_recorder_of_its_own_is_followed(processes, newest):
    run = processes.run(newest, "-B", "-c", OWN_RECORDER, ROOT / "client/run/hook")
    assert run.out == "fake:all_reduce\n"


def test_the_culprit_is_named_first(tmp_path_factory, newest):
    orders = [Order("read", 3, "backward"), Order("cross", 1, ""), Order("skip", 2, "")]
    trials = []
    with Site(tmp_path_factory.mktemp("hangs"), PATIENCE, newest) as site:
        site.run([Plan("ddp", orders)], trials.append)
    assert [trial.order for trial in trials] == orders
    for trial in trials:
        assert trial.is_right and not trial.blamed_bystander, str(trial)
