import contextlib

import pytest

from frameworks.cluster import Cluster


@pytest.fixture
def new_cluster(processes, tmp_path_factory):
    """`new_cluster(python)` gives two fresh nodes with an empty folder."""
    with contextlib.ExitStack() as stack:

        def make(python):
            cluster = Cluster(python, processes, tmp_path_factory.mktemp("cluster"))
            return stack.enter_context(contextlib.closing(cluster))

        yield make


@pytest.fixture(scope="module")
def once():
    """`once(key, run)` calls `run` for a new key only, so that tests share a run under torchrun."""
    known = {}

    def remembered(key, run):
        if key not in known:
            known[key] = run()
        return known[key]

    return remembered
