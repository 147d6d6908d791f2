"""What the hook makes of NCCL's flight recorder. PyTorch is a stand-in, in this process."""

import gc
import importlib
import itertools
import sys
import threading
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import pytest

from standins.pytorch import ProcessGroup, Torch
from support.paths import ROOT

STATE, GROUPS, BLOCKED_IN, UNAVAILABLE = 1, 8, 9, 10  # Of a WorkerSample.
ID, PENDING = 1, 5  # Of a GroupPosition.
RUNNING, STALLED = 0, 1


class Hook:
    """A sampler whose ticks the test drives."""

    def __init__(self, rank: int = 0) -> None:
        self._sent: list[dict[int, Any]] = []
        connection = SimpleNamespace(send=lambda kind, fields: self._sent.append(fields))
        probe = SimpleNamespace(
            connection=connection, main_thread=threading.get_ident(), is_over=False
        )
        self._sampler = importlib.import_module("_muster_sampler").Sampler(probe)
        self.groups = importlib.import_module("_muster_groups").ProcessGroups(str(rank), "4")
        self._sampler._groups = self.groups

    def stand_still(self) -> dict[int, Any]:
        self._sampler._tick(0)
        self._sampler._tick(60)
        return self._sent[-1]

    def waits(self) -> list[int | str]:
        sample = self.stand_still()
        waits = [*(group.get(PENDING) for group in sample.get(GROUPS, ())), sample.get(BLOCKED_IN)]
        return [wait for wait in waits if wait]

    def arrivals(self) -> list[dict[int, Any]]:
        self.groups.counters()
        return self.groups.arrivals(time.time_ns() + 10**12)


def install(monkeypatch: pytest.MonkeyPatch, rank: int) -> Torch:
    torch = Torch(rank, 4)
    torch.contexts.add(5)
    for name in "torch.xpu", "torch.accelerator":  # Another test may have imported the real ones.
        monkeypatch.delitem(sys.modules, name, raising=False)
    for name, module in torch.modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return torch


@pytest.fixture
def torch() -> Iterator[Torch]:
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(ROOT / "client/run/hook")
        yield install(monkeypatch, 0)


def test_the_oldest_unfinished_collective_is_the_wait(torch: Torch) -> None:
    for is_done in True, False, False:
        torch.group.all_reduce(is_done=is_done)
    sample = Hook().stand_still()
    (position,) = sample[GROUPS]
    assert (sample[STATE], sample[UNAVAILABLE]) == (STALLED, "")
    assert [position[field] for field in range(4, 9)] == [3, 2, "all_reduce", "3 Float", True]


@pytest.mark.parametrize("call", ["uneven_all_gather", "batch_isend_irecv", "fail_to_launch"])
def test_what_is_never_retired_is_no_wait_and_hides_none(torch: Torch, call: str) -> None:
    hook = Hook()
    getattr(torch.group, call)()
    assert hook.waits() == []
    torch.group.all_reduce(is_done=False)
    assert hook.waits() == [torch.group.collectives]


def test_a_transfer_outlasts_later_operations(torch: Torch) -> None:
    torch.group.send(is_done=False)
    torch.group.send()
    torch.group.all_reduce()
    assert Hook().waits() == ["send"]


def test_a_batch_of_transfers_is_not_the_collective_before_it(torch: Torch) -> None:
    hook = Hook()
    torch.group.all_reduce()
    torch.entries[0]["time_created_ns"] = 7000
    torch.group.batch_isend_irecv(is_done=False)
    assert hook.waits() == ["recv"]
    assert [arrivals[5] for arrivals in hook.arrivals()] == [7]


def test_no_event_is_queried_and_no_wait_told_once_a_graph_is_captured(torch: Torch) -> None:
    hook = Hook()
    torch.group.all_reduce()
    assert hook.arrivals()
    assert torch.cuda.CUDAGraph().capture_begin(pool="pool") == "pool"
    torch.group.all_reduce(is_done=False)
    sample = hook.stand_still()
    assert (sample[STATE], hook.arrivals(), torch.queries) == (RUNNING, [], 0)
    assert "captures GPU graphs" in sample[UNAVAILABLE]


def test_nccl2_is_followed_whatever_its_settings_and_graphs(
    torch: Torch, monkeypatch: pytest.MonkeyPatch
) -> None:
    torch.use_nccl2()
    torch.modules["torch.version"].hip = "7.0"
    monkeypatch.setenv("TORCH_NCCL_BLOCKING_WAIT", "1")
    hook = Hook()
    torch.cuda.CUDAGraph().capture_begin()
    torch.group.all_reduce()
    assert hook.arrivals() and hook.groups.completed()
    torch.group.all_reduce(is_done=False)
    assert (hook.waits(), hook.groups.unavailable, torch.device) == ([2], "", 0)


def test_entries_that_are_slow_to_read_are_read_seldom(
    torch: Torch, monkeypatch: pytest.MonkeyPatch
) -> None:
    clock = itertools.count()  # Each reading takes a second.
    monkeypatch.setattr(time, "thread_time", lambda: next(clock))
    hook = Hook()
    torch.group.all_reduce(is_done=False)
    hook.groups.counters()
    for second in range(1, 1001):
        hook._sampler._send_arrivals(second - 1, second)
    assert 4 <= torch.queries <= 11
    hook._sampler._tick(0)
    hook._sampler._tick(30)
    assert hook._sampler._state() == RUNNING
    hook._sampler._answer(b"s")
    assert hook._sent[-1][STATE] == STALLED


def test_a_job_that_only_replays_graphs_is_not_stalled(torch: Torch) -> None:
    torch.use_nccl2()
    hook = Hook()
    torch.group.all_reduce()
    assert hook.stand_still()[STATE] == STALLED
    torch.cuda.CUDAGraph().capture_begin()
    assert hook.stand_still()[STATE] == RUNNING


def test_arrivals_stand_only_for_their_own_backend(torch: Torch) -> None:
    hook = Hook()
    torch.group.all_reduce()
    assert [arrivals[7] for arrivals in hook.arrivals()] == [1]
    torch.group.collectives += 1000  # On the group's other backend.
    torch.group.all_reduce()
    assert [arrivals[7] for arrivals in hook.arrivals()] == [1]


def test_a_question_finds_what_has_finished_out_of_order(torch: Torch) -> None:
    torch.group.send(is_done=False)
    torch.group.send()
    hook = Hook()
    assert hook.waits() == ["send"]
    torch.entries[0].update(state="completed", retired=True)
    hook._sampler._answer(b"s")
    assert not hook._sent[-1][BLOCKED_IN]


def test_a_capture_cannot_begin_while_entries_are_read(torch: Torch) -> None:
    hook = Hook()
    torch.group.all_reduce()
    was_held = []
    torch.cuda.set_device = lambda device: was_held.append(hook.groups._captures.lock.locked())
    hook.arrivals()
    assert was_held == [True]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("TORCH_NCCL_BLOCKING_WAIT", "True"), ("TORCH_NCCL_CUDA_EVENT_CACHE", "0")],
)
def test_no_event_is_queried_that_may_have_been_freed(
    torch: Torch, monkeypatch: pytest.MonkeyPatch, variable: str, value: str
) -> None:
    monkeypatch.setenv(variable, value)
    hook = Hook()
    assert hook.stand_still()[UNAVAILABLE] == ""  # It does not concern a job on gloo.
    torch.group.all_reduce(is_done=False)
    assert (hook.waits(), hook.arrivals(), torch.queries) == ([], [], 0)
    assert hook.groups.unavailable.endswith("from stacks alone")


def test_the_recorder_is_left_alone_on_rocm(torch: Torch) -> None:
    torch.modules["torch.version"].hip = "7.0"
    torch.modules["torch._C._distributed_c10d"]._dump_nccl_trace = pytest.fail
    assert "no usable flight recorder" in Hook().stand_still()[UNAVAILABLE]


def test_queries_open_no_other_gpu(torch: Torch) -> None:
    torch.contexts.clear()
    hook = Hook()
    hook.stand_still()
    torch.contexts.add(5)
    torch.group.all_reduce(is_done=False)
    assert (hook.waits(), torch.contexts) == ([1], {5})


def test_a_recorder_that_is_off_by_default_is_noticed(torch: Torch) -> None:
    torch.is_recording = False
    hook = Hook()
    torch.group.all_reduce()
    assert hook.stand_still()[UNAVAILABLE] == ""  # The first may be making its communicator.
    torch.group.all_reduce()
    assert "recorder is turned off" in hook.stand_still()[UNAVAILABLE]


def test_groups_with_one_name_and_other_members_differ(torch: Torch) -> None:
    ids = []
    for rank, members in enumerate([[0, 1], [0, 1], [2, 3]]):
        with pytest.MonkeyPatch.context() as monkeypatch:
            ProcessGroup(install(monkeypatch, rank), "5ba93c9d", members).all_reduce()
            hook = Hook(rank)
            ids.append((hook.stand_still()[GROUPS][0][ID], hook.arrivals()[0][2]))
    assert ids[0] == ids[1] and not set(ids[1]) & set(ids[2])


def test_members_are_encoded_once_for_a_group(
    torch: Torch, monkeypatch: pytest.MonkeyPatch
) -> None:
    hook, encoded = Hook(), []
    monkeypatch.setattr("_muster_groups._runs", lambda ranks: encoded.append(ranks) or [])
    for _ in range(3):
        torch.group.all_reduce(is_done=False)
    assert (hook.waits(), encoded) == ([1], [[0, 1, 2, 3]])


@pytest.mark.parametrize("is_enabled", [True, False])
def test_threads_are_read_without_the_collector(
    torch: Torch, monkeypatch: pytest.MonkeyPatch, is_enabled: bool
) -> None:
    seen = set()
    monkeypatch.setattr(sys, "version_info", (3, 11, 2))
    for name in "_current_frames", "_current_exceptions":
        monkeypatch.setattr(sys, name, lambda: seen.add(gc.isenabled()) or {})
    (gc.enable if is_enabled else gc.disable)()
    try:
        Hook().stand_still()
        sys.modules["_muster_stacks"].handled_exception(0)
        assert (seen, gc.isenabled()) == ({False}, is_enabled)
    finally:
        gc.enable()
