import contextlib

import pytest

from support import ROOT, Processes
from support.installed import need_sandboxes
from support.kubernetes import ControlPlane, Namespace, StandInKubelet
from support.network import Network
from support.slurm import Slurm
from support.trainers import Trainers


@pytest.fixture
def slurm(processes, network, tmp_path):
    return Slurm(processes, network, tmp_path)


@pytest.fixture
def trainers(processes, tmp_path):
    return Trainers(processes, tmp_path / "trainers")


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    need_sandboxes()
    folder = tmp_path_factory.mktemp("kubernetes")
    processes = Processes(folder)
    with contextlib.ExitStack() as cleanup:
        _, via = cleanup.enter_context(contextlib.closing(Network())).add_host()
        cleanup.callback(processes.reap)
        control_plane = ControlPlane(processes, via, folder)
        control_plane.kubectl("create", "-f", ROOT / "tests/standins/servicemonitor.yaml")
        yield control_plane


@pytest.fixture
def namespace(control_plane, tmp_path):
    return Namespace(control_plane, tmp_path)


@pytest.fixture
def kubelet(processes, network, namespace):
    return StandInKubelet(processes, network, namespace)
