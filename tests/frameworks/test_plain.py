"""The jobs that need only PyTorch report on two nodes what they do under torchrun.

Importing PyTorch takes most of the time, so they share one launch. The campaign runs each alone,
on both lines, with the hook and without.
"""

import importlib.util
import sys

import pytest

from frameworks.cluster import MUSTER_RUN, NO_HOOK, PLAIN_JOBS, PORT, TORCHRUN, from_ranks

if importlib.util.find_spec("torch") is None:
    pytest.skip("PyTorch is not installed", allow_module_level=True)


@pytest.mark.parametrize(("line", "launcher"), [("c10d", MUSTER_RUN), ("static", NO_HOOK)])
def test_plain_pytorch(new_cluster, once, line, launcher):
    def run(launcher, line):
        cluster = new_cluster(sys.executable)
        # On a static line the script repeats the line's address; on the other it takes env://.
        url = [f"--init-method=tcp://{cluster.addresses[0]}:{PORT}"] if line == "static" else []
        return cluster.run(launcher, line, "plain.py", *url, *PLAIN_JOBS)

    expected = once("plain", lambda: run(TORCHRUN, "static"))
    assert expected.keys() == from_ranks(2, *PLAIN_JOBS)
    assert run(launcher, line) == expected
