"""Decides whether a history of calls could have come from one store that takes them one by one.

Keys are independent, so each is checked alone. The check sweeps over time and keeps every way in
which the calls so far could have been ordered. It places a call only when its return forces that,
so its cost grows with the number of clients, and only linearly with the length of the history.
"""

from collections import defaultdict
from typing import Any, NamedTuple


class Call(NamedTuple):
    """A method of muster.Keys. With `ended` None, it may take effect at any time, or never."""

    key: str
    method: str
    arguments: tuple
    result: Any
    began: int
    ended: int | None


class NotLinearizable(AssertionError):
    pass


WAITS = object()  # The result of a call that cannot take effect yet.


def step(state, method, arguments):
    """The state after a call, and its result. A missing key, and an empty queue, are None."""
    match method, arguments:
        case "set", (value,):
            return value, None
        case "get", ():
            return state, WAITS if state is None else state
        case "wait", ():
            return state, WAITS if state is None else None
        case "peek", ():  # PyTorch's GET, which does not wait.
            return state, state
        case "check", ():
            return state, state is not None
        case "delete", ():
            return None, state is not None
        case "append", (value,):
            return (state or "") + value, None
        case "add", (amount,):
            total = int(state or 0) + amount
            return str(total), total
        case "compare_set", (expected, desired):
            return (desired, (True, desired)) if state == expected else (state, (False, state))
        case "queue_push", (item,):
            return (*(state or ()), item), None
        case "queue_pop", ():
            return (state[1:] or None, state[0]) if state else (None, WAITS)
        case "queue_length", ():
            return state, len(state or ())
    raise ValueError(f"no model of {method}{arguments}")


def _after_return(ways, returned, running):
    """A way is a state, with the running calls that have taken effect on the way to it."""
    found, seen, stack = set(), set(ways), list(ways)
    while stack:
        state, placed = stack.pop()
        if returned in placed:
            found.add((state, placed - {returned}))
            continue
        for index, call in running.items():
            if index in placed:
                continue
            after, result = step(state, call.method, call.arguments)
            way = after, placed | {index}
            fits = result is not WAITS and (call.ended is None or result == call.result)
            if fits and way not in seen:
                seen.add(way)
                stack.append(way)
    return found


def _check_key(calls):
    # Calls that touch at one instant count as overlapping.
    events = [(call.began, False, index) for index, call in enumerate(calls)]
    events += [(call.ended, True, i) for i, call in enumerate(calls) if call.ended is not None]
    ways, running = {(None, frozenset())}, {}
    for _, returns, index in sorted(events):
        if not returns:
            running[index] = calls[index]
            continue
        before, ways = ways, _after_return(ways, index, running)
        call = running.pop(index)
        if not ways:
            states = sorted({repr(state) for state, _ in before})
            raise NotLinearizable(
                f"no order explains {call}: the key held one of {states[:10]}, and meanwhile ran "
                f"{list(running.values())}"
            )


def check_linearizable(history):
    """Raises NotLinearizable, with the first call that no order explains."""
    by_key = defaultdict(list)
    for call in history:
        by_key[call.key].append(call)
    for calls in by_key.values():
        _check_key(calls)
