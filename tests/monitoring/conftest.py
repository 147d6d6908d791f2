import pytest

from support.web import Site


@pytest.fixture
def store(start_store):
    return start_store("--http", "127.0.0.1:0")


@pytest.fixture
def site(store):
    return Site(store)
