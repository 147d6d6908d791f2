import pytest


@pytest.fixture
def node(launchers, store):
    """Starts the launcher of one host of the job "job", at a standing store."""

    def start(host, *flags, **options):
        where = (f"--rdzv-endpoint={store.addr}", "--rdzv-id=job")
        return launchers.start(*where, *flags, host=host, **options)

    return start
