import contextlib

import pytest

from support.network import Network
from support.security import Certificate, Secret


@pytest.fixture
def secret(tmp_path):
    return Secret(tmp_path / "secret")


@pytest.fixture
def store(start_store, secret):
    """Here, a store that demands tokens. None may reach its log, however much that says."""
    store = start_store("--token-file", secret.path, "--log-level", "debug")
    yield store
    assert secret.text not in store.log
    assert "muster1." not in store.log


@pytest.fixture
def certificate(tmp_path):
    return Certificate(tmp_path / "trial")


@pytest.fixture
def host():
    """A machine of the test's own: its address, and the words that run a command there."""
    with contextlib.closing(Network()) as network:
        yield network.add_host()
