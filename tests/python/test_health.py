"""health() agrees with the error that a call has just raised."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import PATIENCE
from support.wire import Caller

ROUNDS = 10


def verdicts(world):
    with pytest.raises(muster.Error) as failed:
        world.barrier()
    with pytest.raises(muster.Error) as told:
        world.health()
    return [(error.value.status, error.value.ranks) for error in (failed, told)]


@pytest.mark.parametrize(
    ("deed", "status"), [({"abort": {"message": "x"}}, "ABORTED"), ({"goodbye": {}}, "PEER_LOST")]
)
@pytest.mark.parametrize("waiting", [False, True])
def test_directly(store, deed, status, waiting):
    for job in map(str, range(ROUNDS if not waiting else 3)):
        with Caller(store.addr, job=job) as other, ThreadPoolExecutor() as pool:
            join = other.queue(
                timeout_ms=int(PATIENCE * 1000),
                join={"host": "n", "count": 1, "world_size": 2, "rank": {"value": 1}},
            )
            other.send()
            world = muster.join(store.addr, job, 2, 0, timeout=PATIENCE)
            generation = other.reply_to(join)["joined"]["generation"]
            seen = pool.submit(verdicts, world)
            if waiting:
                store.wait_for_job(job, lambda status: status["waits"])
            other.queue(generation=generation, **deed)
            other.send()
            failed, told = seen.result()
            assert failed == told
            assert told[0] == status
            world.leave()


WORKER = """
import muster, os
world = muster.join()
if world.rank == 0:
    world.wait([f"here/{rank}" for rank in range(1, world.size)])
    DEED
else:
    world.set(f"here/{world.rank}", "")
    for call in world.barrier, world.health:
        try:
            call()
        except muster.Error as error:
            os.write(1, f"{error.status}\\n".encode())
"""


@pytest.mark.parametrize(
    ("deed", "status"), [("world.abort('x')", "ABORTED"), ("os._exit(1)", "PEER_LOST")]
)
def test_through_a_gateway(launchers, deed, status):
    source = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)" + WORKER
    launcher = launchers.run(
        "--standalone",
        "--nproc-per-node=4",
        "--no-python",
        *(sys.executable, "-c", source.replace("DEED", deed)),
        code=None,
    )
    assert launcher.out.count(status) == 2 * 3
