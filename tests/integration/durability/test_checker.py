"""The checks behind the fault tests must be able to fail."""

import itertools
import random

import pytest

from support.linearizability import WAITS, Call, NotLinearizable, check_linearizable, step
from support.load import Load, check_collectives


def call(began, ended, method, *arguments, gives=None, key="k"):
    return Call(key, method, arguments, gives, began, ended)


GOOD = {
    "a read during a write sees either": [
        call(0, 1, "set", "a"),
        call(2, 9, "set", "b"),
        call(3, 4, "get", gives="a"),
        call(5, 6, "get", gives="b"),
    ],
    "adds take effect in another order than they began": [
        call(0, 9, "add", 1, gives=11),
        call(1, 8, "add", 10, gives=10),
    ],
    "an unanswered write takes effect late": [
        call(0, None, "add", 1),
        call(1, 2, "add", 0, gives=0),
        call(3, 4, "add", 0, gives=1),
    ],
    "a pop waits for its push": [call(0, 9, "queue_pop", gives="a"), call(5, 6, "queue_push", "a")],
    "keys are apart": [call(0, 1, "add", 1, gives=1), call(2, 3, "add", 1, gives=1, key="other")],
}

BAD = {
    "lost write": [call(0, 1, "set", "a"), call(2, 3, "check", gives=False)],
    "stale read": [call(0, 1, "set", "a"), call(2, 3, "set", "b"), call(4, 5, "get", gives="a")],
    "read from the future": [call(0, 1, "get", gives="a"), call(2, 3, "set", "a")],
    "write that was shown and then lost": [
        call(0, 1, "set", "a"),
        call(2, 9, "set", "b"),
        call(3, 4, "get", gives="b"),
        call(5, 6, "get", gives="a"),
    ],
    "doubled add": [call(0, 1, "add", 5, gives=10)],
    "lost add": [call(0, 9, "add", 1, gives=1), call(0, 9, "add", 1, gives=1)],
    "doubled append": [call(0, 1, "append", "a"), call(2, 3, "get", gives="aa")],
    "unanswered add that counts twice": [call(0, None, "add", 1), call(1, 2, "add", 0, gives=2)],
    "two winners": [
        call(0, 9, "compare_set", None, "a", gives=(True, "a")),
        call(0, 9, "compare_set", None, "b", gives=(True, "b")),
    ],
    "resend that loses to itself": [call(0, 1, "compare_set", None, "a", gives=(False, "a"))],
    "deleted key that returns": [
        call(0, 1, "set", "a"),
        call(2, 3, "delete", gives=True),
        call(4, 5, "get", gives="a"),
    ],
    "item popped twice": [
        call(0, 1, "queue_push", "a"),
        call(2, 9, "queue_pop", gives="a"),
        call(2, 9, "queue_pop", gives="a"),
    ],
    "queue out of order": [
        call(0, 1, "queue_push", "a"),
        call(2, 3, "queue_push", "b"),
        call(4, 5, "queue_pop", gives="b"),
    ],
}


@pytest.mark.parametrize("name", [*GOOD, *BAD])
def test_known_histories(name):
    assert accepted({**GOOD, **BAD}[name]) == (name in GOOD)


def accepted(history):
    try:
        check_linearizable(history)
    except NotLinearizable:
        return False
    return True


def explains(order):
    state = None
    for each in order:
        state, result = step(state, each.method, each.arguments)
        if result is WAITS or result != each.result:
            return False
    return all(later.ended >= first.began for first, later in itertools.combinations(order, 2))


def test_it_agrees_with_trying_every_order():
    chance, verdicts = random.Random(1), []
    for _ in range(400):
        history = []
        for _ in range(5):
            began, value = chance.randrange(8), chance.choice("ab")
            span = began, began + chance.randrange(8)
            choices = [
                call(*span, "set", value),
                call(*span, "get", gives=value),
                call(*span, "delete", gives=chance.random() < 0.5),
            ]
            history.append(chance.choice(choices))
        verdicts.append(any(map(explains, itertools.permutations(history))))
        assert accepted(history) == verdicts[-1], history
    assert 50 < sum(verdicts) < 350


@pytest.mark.parametrize(
    ("second_rank", "complaint"),
    [
        ([("broadcast", 0, "0.0", 5, 6)], "early"),
        ([("broadcast", 0, "1.0", 1, 2)], "gave rank 1"),
        ([], "different numbers"),
    ],
)
def test_bad_collectives_are_rejected(second_rank, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_collectives([[("broadcast", 0, "0.0", 0, 3)], second_rank])


def test_the_load_notices_a_write_that_nobody_made(processes, store, tmp_path):
    load = Load(processes, store.addr, tmp_path, ranks=2)
    load.wait_for_progress()
    store.ctl("add", "--job", "load", "job-counter", "1")
    wanted = '["job-counter"'

    def counter_calls():
        return sum(path.read_text().count(wanted) for path in tmp_path.glob("keys*"))

    # Each of the four threads may have had a call under way.
    seen = counter_calls()
    while counter_calls() <= seen + 4:
        load.wait_for_progress()
    with pytest.raises(NotLinearizable, match="job-counter"):
        load.finish()
