import pytest

from support.slurm import Slurm
from support.trainers import Trainers


@pytest.fixture
def slurm(processes, network, tmp_path):
    return Slurm(processes, network, tmp_path)


@pytest.fixture
def trainers(processes, tmp_path):
    return Trainers(processes, tmp_path / "trainers")
