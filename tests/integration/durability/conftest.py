import contextlib

import pytest

from support.durable import DurableStore
from support.standins import Disk


@pytest.fixture
def disk(tmp_path):
    """The disk under `store`."""
    return Disk(tmp_path / "disk")


@pytest.fixture
def store(processes, tmp_path, disk):
    """Here, the store has a data folder."""
    with contextlib.closing(DurableStore(processes, tmp_path / "data", env=disk.env)) as store:
        yield store
