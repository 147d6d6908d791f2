"""Who is blamed when a rank that waits is the first to exit. PyTorch is a stand-in."""

import sys
from collections.abc import Callable
from typing import Any

import pytest

from support import Store, wait_until
from support.launchers import RAW_WORKER, Launchers, said
from support.paths import ROOT

# Rank 1 calls fail() once its hook has told of a stall. The others sleep.
WORKER = f"""{RAW_WORKER}
import resource, runpy, threading
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
torch = runpy.run_path({str(ROOT / "tests/standins/pytorch.py")!r})["Torch"](rank, size)
torch.contexts.add(0)
sys.modules.update(torch.modules)
import colorsys  # Any import shows PyTorch to the hook.
import _muster_sampler as sampler
has_stalled, tick = threading.Event(), sampler.Sampler._tick
def fast_tick(self, seconds):
    self._read_counters(0)
    tick(self, 60)
    has_stalled.set()
sampler.Sampler._tick = fast_tick
def raise_in_pytorch(message):
    source = f"def all_reduce(): raise RuntimeError({{message!r}})"
    exec(compile(source, "/torch/distributed/distributed_c10d.py", "exec"), globals())
    all_reduce()
def run(fail):
    torch.group._register_backend()
    has_stalled.wait()
    open(f"stalled{{rank}}", "w").close()
    if rank == 1:
        for other in range(size): wait_for(f"stalled{{other}}")
        wait_for("fail")
        fail()
    time.sleep(600)
"""
REDIRECTED = "--no-python", "sh", "-c", f"exec {sys.executable} train.py > log$RANK 2>&1"


Run = Callable[..., tuple[str, str]]


@pytest.fixture
def run(node: Any, launchers: Launchers, store: Store) -> Run:
    """Returns the job's cause of failure, and all that the launcher wrote."""

    def run(source: str, *command: str, ranks: int = 2, code: int = 1) -> tuple[str, str]:
        launchers.write("train.py", WORKER + source)
        words = f"--nproc-per-node={ranks}", *(command or ["train.py"])
        launcher = node("a", *words, env={"PYTHON_EXEC": sys.executable})
        # A wait counts from a second on, and none is older than the store.
        wait_until(lambda: store.status()["uptime_ms"] > 1000, "the store to be a second old")
        launchers.release("fail")
        (line,) = (line for line in said(launcher.finish(code)) if "the job failed: " in line)
        return line.removeprefix("the job failed: "), launcher.err

    return run


@pytest.mark.parametrize(
    "fail", ["os.abort", "lambda: raise_in_pytorch('Connection closed by peer')"]
)
def test_a_bystander_is_known_without_its_output(run: Run, fail: str) -> None:
    source = f"if rank == 1: torch.group.all_reduce(is_done=False)\nrun({fail})"
    cause, _ = run(source, *REDIRECTED)
    assert cause.startswith("rank 0 ") and "kept all_reduce 1 of group" in cause


def test_a_worker_that_aborts_outside_a_wait_is_the_culprit(run: Run) -> None:
    source = "if rank == 1: torch.group.all_reduce()\nrun(os.abort)"
    cause, _ = run(source, code=134)
    assert cause.startswith("rank 1 ") and "killed by SIGABRT" in cause


def test_a_worker_whose_gpu_fails_while_it_waits_is_the_culprit(run: Run) -> None:
    source = """
if rank == 1: torch.group.all_reduce(is_done=False)
def fail():
    os.write(2, b"CUDA error: uncorrectable ECC error encountered\\n" + b"a frame\\n" * 1000)
    os.abort()
run(fail)
"""
    cause, _ = run(source, code=134)
    assert cause.startswith("rank 1 ") and "killed by SIGABRT" in cause


def test_the_hooks_traceback_stands_in_for_redirected_output(run: Run) -> None:
    cause, output = run("run(lambda: int('loss'))", *REDIRECTED)
    assert cause.startswith("rank 1 ") and "ValueError: invalid literal" in output


def test_the_rank_that_withholds_nccls_id_is_named_and_no_waiter(run: Run) -> None:
    source = """
torch.group.all_reduce()
if rank == 2: waiting = connect_as_worker().ask(Op.WAIT, [b"/id"])
run(lambda: raise_in_pytorch(
    "[1] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via c10d key-value "
    "store by key '0', but store->get('0') got error: wait timeout after 600000ms"))
"""
    cause, _ = run(source, ranks=3)
    assert cause.startswith("rank 0 ") and "kept rank 1's all_reduce waiting" in cause
