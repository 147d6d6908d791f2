import contextlib
import uuid

import pytest

from support import Processes
from support.etcd import QUICK, Etcd, Loopback, Replicas


@pytest.fixture
def host():
    with contextlib.closing(Loopback()) as host:
        yield host


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    """One for the tests of a file that keep to their `prefix`."""
    folder = tmp_path_factory.mktemp("etcd")
    processes = Processes(folder)
    with contextlib.closing(Loopback()) as host:
        try:
            yield Etcd(processes, folder, [host], *QUICK)
        finally:
            processes.reap()


@pytest.fixture
def prefix():
    return f"/{uuid.uuid4().hex}/"


@pytest.fixture
def start_etcd(processes, tmp_path, host):
    """Starts one for this test alone."""

    def start(*flags, members=1, **options):
        return Etcd(processes, tmp_path, [host] * members, *QUICK, *flags, **options)

    return start


@pytest.fixture
def start_stores(processes, host, prefix):
    """Their lease is so long that only a test that shortens it ever sees it end."""
    started = []

    def start(etcd, count, *flags, lease=600):
        flags = "--etcd-prefix", prefix, *flags
        started.append(Replicas(processes, etcd, [host] * count, *flags, lease=lease))
        return started[-1]

    yield start
    for stores in started:
        stores.close()
