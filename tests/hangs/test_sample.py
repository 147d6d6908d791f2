"""A sample of the hangs campaign: one job, since most of its cost is importing PyTorch."""

import importlib.util

import pytest

from hangs.job.orders import Order
from hangs.plan import Plan
from hangs.run import Site
from support import PATIENCE

if importlib.util.find_spec("torch") is None:
    pytest.skip("PyTorch is not installed", allow_module_level=True)


def test_the_culprit_is_named_first(tmp_path_factory):
    orders = [
        Order("read", 3, "backward"),
        Order("cross", 1, ""),
        Order("raise and hang up", 2, "forward"),
    ]
    trials = []
    with Site(tmp_path_factory.mktemp("hangs"), limit=PATIENCE) as site:
        site.run([Plan("ddp", orders)], trials.append)
    assert [trial.order for trial in trials] == orders
    for trial in trials:
        assert trial.is_right and not trial.blamed_bystander, str(trial)
