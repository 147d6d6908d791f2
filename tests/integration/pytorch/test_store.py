"""muster.torch: a Store over the SDK, and the muster:// init method."""

import gc
from datetime import timedelta

import pytest

SHORT = timedelta(milliseconds=20)

ALL_REDUCE = """
import sys, torch, torch.distributed as dist, muster.torch
def all_reduce():
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total, group=dist.new_group())
    print(f"rank {dist.get_rank()} has {total.item()}", flush=True)
    dist.destroy_process_group()
"""


@pytest.fixture
def world(dist, store):
    import muster.torch

    world = muster.join(store.addr, "train", world_size=1)
    yield world
    world.leave()


@pytest.fixture
def ours(world):
    import muster.torch

    store = muster.torch.Store(world, SHORT)
    yield store
    store.close()


def test_importing_muster_does_not_import_torch(processes):
    processes.python("import muster, sys; assert 'torch' not in sys.modules").finish()


@pytest.mark.parametrize("through_cxx", [False, True])
def test_it_answers_as_pytorchs_store_does(dist, ours, through_cxx):
    theirs = dist.TCPStore("127.0.0.1", 0, is_master=True)
    theirs.set_timeout(timedelta(seconds=60))
    ours.set_timeout(timedelta(seconds=60))
    stores = [dist.PrefixStore("p", s) if through_cxx else s for s in (ours, theirs)]
    for name, *arguments in [
        ("set", "a", "text"),
        ("append", "a", b"\0\xff"),
        ("get", "a"),
        ("add", "n", -2),
        ("multi_set", ["x", "y", "x"], ["1", "", "3"]),
        ("multi_get", ["x", "y", "n"]),
        ("compare_set", "c", "old", "new"),
        ("check", ["c"]),
        ("compare_set", "c", "", "first"),
        ("compare_set", "c", "", "second"),
        ("compare_set", "c", "wrong", "second"),
        ("compare_set", "c", "first", ""),
        ("compare_set", "c", "", "third"),
        ("wait", ["a", "c"]),
        ("delete_key", "a"),
        ("delete_key", "a"),
        ("check", ["x", "y"]),
        ("num_keys",),
        ("barrier", "b", 1),
        ("has_extended_api",),
    ]:
        got, expected = (getattr(store, name)(*arguments) for store in stores)
        assert got == expected, (name, arguments)


def test_keys_and_queues_are_the_worlds(dist, world, ours):
    world.set("/shared", b"1")
    world.set("native", b"2")
    assert ours.list_keys() == ["shared"]
    ours.queue_push("q", "item")
    assert (ours.queue_len("q"), ours.queue_pop("q")) == (1, b"item")
    with pytest.raises(dist.QueueEmptyError):
        ours.queue_pop("q", block=False)


def test_a_timeout_is_pytorchs_exception_with_musters_message(dist, ours):
    prefixed = dist.PrefixStore("p", ours)
    for wait in (lambda: prefixed.get("late"), lambda: prefixed.wait(["late"], SHORT)):
        with pytest.raises(dist.DistStoreError, match="/p/late"):
            wait()


def test_the_caller_need_not_keep_a_reference(dist, world):
    import muster.torch

    prefixed = dist.PrefixStore("p", muster.torch.Store(world))
    gc.collect()
    assert prefixed.add("n", 1) == 1


def test_gloo_starts_from_a_store(dist, processes, store):
    source = f"""{ALL_REDUCE}
world = muster.join("{store.addr}", "train", world_size=2)
store = muster.torch.Store(world)
dist.init_process_group("gloo", store=store, rank=world.rank, world_size=world.size)
all_reduce()
"""
    outputs = [worker.finish().out for worker in [processes.python(source) for _ in range(2)]]
    assert "rank 0 has 3" in "".join(outputs)
    assert "rank 1 has 3" in "".join(outputs)


def test_gloo_starts_from_a_url_and_starts_again(dist, processes, store):
    source = f"""{ALL_REDUCE}
url = "muster://{store.addr}/a%20job"
for _ in range(2):
    dist.init_process_group("gloo", url, rank=int(sys.argv[1]), world_size=2)
    all_reduce()
"""
    for rank, worker in enumerate([processes.python(source, rank) for rank in range(2)]):
        assert worker.finish().out.count(f"rank {rank} has 3") == 2
    assert store.job("a job")["state"] == "succeeded"


def test_a_bare_url_takes_all_from_the_launcher(dist, launch, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(ALL_REDUCE + 'dist.init_process_group("gloo", "muster://"); all_reduce()')
    assert launch("--nproc-per-node=2", script).finish().out.count("has 3") == 2


def test_a_url_that_cannot_work_is_explained(dist, store):
    import muster.torch  # noqa: F401

    url = f"muster://{store.addr}/train"
    with pytest.raises(ValueError, match="'size' is no setting"):
        dist.init_process_group("gloo", f"{url}?size=2")
    with pytest.raises(ValueError, match="must be integers"):
        dist.init_process_group("gloo", f"{url}?rank=first")
    with pytest.raises(dist.DistStoreError, match="rank 1"):
        dist.init_process_group("gloo", url, timedelta(seconds=1), world_size=2, rank=0)
