"""The fixtures and rules of every pytest test."""

import contextlib
import os
import re
import signal
import uuid
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import BUILD, Processes, Store, Worlds  # noqa: E402
from support.launchers import Launchers  # noqa: E402
from support.network import Network  # noqa: E402

# What would tell the code under test that it is part of somebody's job.
JOB_VARIABLES = re.compile(
    r"MUSTER_(ADDR|JOB|TOKEN.*|TLS_.*|HOST|.*TOPOLOGY|ATTEMPT|LEASE|TIMEOUT|BACKEND|RANK_SOURCE)"
    r"|(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|MPI_LOCAL.*"
    r"|(SLURM|OMPI|PMI|PMIX|PALS|PBS|LSB|TORCHELASTIC|TORCHCOMM|PET|INFINI|MUSTERD)_.*"
)


def isolate_stores(patch, tmp_path_factory):
    folder = str(tmp_path_factory.mktemp(uuid.uuid4().hex, numbered=False))
    patch.delenv("STATE_DIRECTORY", raising=False)
    patch.setenv("XDG_STATE_HOME", folder)
    patch.setenv("MUSTER_MARKER_DIR", folder)


@pytest.fixture(autouse=True, scope="session")
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(filter(JOB_VARIABLES.fullmatch, os.environ)):
            patch.delenv(name)
        patch.setenv("PYTHONPATH", str(BUILD / "python"), prepend=os.pathsep)
        # PyTorch looks up its sockets' names. No query may leave the machine, or hold up a test.
        patch.setenv("RES_OPTIONS", "attempts:0")
        isolate_stores(patch, tmp_path_factory)
        yield


@pytest.fixture(autouse=True)
def isolated_stores(clean_environment, tmp_path_factory):
    """A test that gets an earlier one's port must find neither its state nor its marker."""
    with pytest.MonkeyPatch.context() as patch:
        isolate_stores(patch, tmp_path_factory)
        yield


@pytest.fixture(autouse=True, scope="session")
def clean_signals():
    """nohup and a script's `&` ignore these. Children would inherit that, but not a handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def processes(tmp_path_factory):
    """Starts processes, and kills what is left of them after the test."""
    processes = Processes(tmp_path_factory.mktemp("output"))
    yield processes
    processes.reap()


@pytest.fixture
def start_store(processes):
    """Starts a store from the arguments of support.Store. Each must stop cleanly in the end."""
    stores = []

    def start(*flags, **options):
        stores.append(Store(processes, *flags, **options))
        return stores[-1]

    yield start
    for store in stores:
        store.stop()


@pytest.fixture
def store(start_store):
    """A store on a free loopback port."""
    return start_store()


@pytest.fixture
def worlds(store):
    """`worlds(n)` forms a world on `store` and gives its n ranks, to be driven by together()."""
    worlds = Worlds(store)
    yield worlds
    worlds.leave()


@pytest.fixture
def launchers(processes, tmp_path):
    """Starts launchers, and ends them after the test."""
    with contextlib.closing(Launchers(processes, tmp_path)) as launchers:
        yield launchers


@pytest.fixture
def network():
    """Makes hosts in network namespaces."""
    with contextlib.closing(Network()) as network:
        yield network


def forbid_skip(node, report):
    needs_gpu = node.get_closest_marker("gpu") or Path(__file__).parent / "gpu" in node.path.parents
    if report.skipped and os.environ.get("CI") == "true" and not needs_gpu:
        report.outcome = "failed"
        report.longrepr = f"with CI=true only GPU tests may skip: {report.longrepr}"


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    forbid_skip(collector, report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    forbid_skip(item, report)
    if report.failed and (processes := getattr(item, "funcargs", {}).get("processes")):
        output = "\n\n".join(process.report() for process in processes.started[-12:])
        report.sections.append(("The test's processes", output))
    return report
