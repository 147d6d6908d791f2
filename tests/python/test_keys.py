import array
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import muster


@pytest.fixture
def world(worlds):
    return worlds(1)[0]


def test_keys_and_values_are_any_bytes(world):
    everything = bytes(range(256))
    world.set(everything, everything)
    world.set(b"", b"")
    assert world.multi_get([everything, b""]) == [everything, b""]


def test_a_str_is_utf8(world):
    world.set("clé\0", "värde")
    assert world.get("clé\0".encode()) == "värde".encode()


@pytest.mark.parametrize(
    "data", [bytearray(b"ab"), memoryview(b"xab")[1:], array.array("i", [1]), numpy.eye(2)]
)
def test_a_value_may_be_any_buffer(world, data):
    world.set("key", data)
    assert world.get("key") == bytes(data)


def test_get_waits_for_another_thread_without_the_gil(worlds, store):
    first, second = worlds(2)
    with ThreadPoolExecutor() as pool:
        value = pool.submit(first.get, "late", timeout=math.inf)
        store.wait_for_job("job", lambda job: job["waits"])
        second.set("late", b"here")
        assert value.result() == b"here"


@pytest.mark.parametrize("timeout", [0, 0.0001, 0.05])
def test_get_times_out_naming_the_key(world, timeout):
    with pytest.raises(muster.Timeout, match="absent") as caught:
        world.get("absent", timeout=timeout)
    assert caught.value.status == "TIMEOUT"
    assert isinstance(caught.value.ranks, list)


def test_counters(world):
    assert world.add("n", 2**40) == 2**40
    assert world.add("n", -1) == 2**40 - 1
    assert world.get("n") == str(2**40 - 1).encode()


def test_compare_set(world):
    assert world.compare_set("key", b"", b"x") == (False, None)
    assert world.compare_set("key", None, b"") == (True, b"")
    assert world.compare_set("key", None, b"x") == (False, b"")
    assert world.compare_set("key", b"", b"y") == (True, b"y")


def test_listing_appending_and_deleting(world):
    world.multi_set({"a/2": "x", b"a/1": b"y", "b": "z"})
    world.append("a/2", "+")
    world.wait(["a/1", "b"])
    assert world.list_keys("a/") == [b"a/1", b"a/2"]
    assert world.get("a/2") == b"x+"
    assert world.check(["a/1", "b"])
    assert (world.delete("b"), world.delete("b")) == (True, False)
    assert not world.check(["a/1", "b"])


def test_watch_follows_a_key_to_its_deletion(world):
    world.set("key", "one")
    revision, value = world.watch("key")
    assert value == b"one"
    with pytest.raises(muster.Timeout):
        world.watch("key", revision, timeout=0)
    world.delete("key")
    assert world.watch("key", revision) == (0, None)


def test_queues(world):
    world.queue_push("queue", "first")
    world.queue_push("queue", b"")
    assert world.queue_length("queue") == 2
    assert [world.queue_pop("queue"), world.queue_pop("queue")] == [b"first", b""]
    with pytest.raises(muster.Timeout):
        world.queue_pop("queue", timeout=0)


def test_job_keys_outlive_the_generation_and_need_no_join(worlds, store):
    (world,) = worlds(1)
    world.set("mine", "generation")
    world.job_keys.set("step", "7")
    with muster.connect(store.addr, "job") as keys:
        assert keys.list_keys() == [b"step"]
        world.leave()
        (again,) = worlds(1)
    assert again.generation == world.generation + 1
    assert again.list_keys() == []
    assert again.job_keys.get("step") == b"7"
    with pytest.raises(muster.Error, match="connection was closed"):
        keys.get("step")


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda world: world.set("key", 5), TypeError, "not int"),
        (lambda world: world.set(None, b""), TypeError, "not NoneType"),
        (lambda world: world.set("key", "\ud800"), muster.Error, "surrogate"),
        (lambda world: world.set("key", numpy.eye(3)[:, 0]), muster.Error, "contiguous"),
        (lambda world: world.set("key", numpy.array([None])), muster.Error, "Python objects"),
        (lambda world: world.multi_set({"key": "new", "other": 1}), TypeError, "not int"),
        (lambda world: world.wait("key"), TypeError, "expected a list"),
        (lambda world: world.add("key", 1), muster.Error, "key"),
        (lambda world: world.add("n", 2**63), muster.Error, "64 bits"),
        (lambda world: world.add("n", 1.5), TypeError, "float"),
        (lambda world: world.watch("key", -1), muster.Error, "negative"),
        (lambda world: world.get("key", timeout=-1), muster.Error, "0 or more seconds"),
        (lambda world: world.get("key", timeout=math.nan), muster.Error, "0 or more seconds"),
        (lambda world: world.get("key", timeout=[1]), TypeError, "list"),
        (lambda world: world.barrier("a\0b"), muster.Error, "NUL"),
        (pickle.dumps, TypeError, "cannot be pickled"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(world, call, kind, words):
    world.set("key", "text")
    with pytest.raises(kind, match=words):
        call(world)
    assert world.list_keys() == [b"key"]
    assert world.get("key") == b"text"
