"""One rank of support.load.Load. It calls until its input ends, and writes down what it saw."""

import itertools
import json
import os
import random
import sys
import threading
import time
import traceback
from pathlib import Path

import muster


def text(value):
    if isinstance(value, list | tuple):
        return [text(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def record(log, entry, function, *arguments):
    began = time.monotonic_ns()
    result = text(function(*arguments))
    log.write(json.dumps([*entry, result, began, time.monotonic_ns()]) + "\n")
    return result


def use_keys(world, name, log, ending):
    """Every value is unique, so that a lost or repeated write cannot pass for another."""
    chance = random.Random(name)
    values = (f"{name}.{number};" for number in itertools.count())

    def call(key, method, *arguments):
        function = getattr(world.job_keys if key.startswith("job") else world, method)
        target = [key] if method == "check" else key
        return record(log, (key, method, arguments), function, target, *arguments)

    def swap(key):
        call(key, "compare_set", call(key, "get"), next(values))

    def pass_on(queue):
        call(queue, "queue_push", next(values))
        call(queue, "queue_length")
        call(queue, "queue_pop")

    actions = [
        lambda space: call(f"{space}-register", "set", next(values)),
        lambda space: call(f"{space}-register", "append", next(values)),
        lambda space: call(f"{space}-register", "get"),
        lambda space: swap(f"{space}-register"),
        lambda space: call(f"{space}-counter", "add", chance.randint(1, 1000)),
        lambda space: call(f"{space}-counter", "add", 0),
        lambda space: call(f"{space}-flag", "compare_set", None, next(values)),
        lambda space: call(f"{space}-flag", "check"),
        lambda space: call(f"{space}-flag", "delete"),
        lambda space: pass_on(f"{space}-queue"),
    ]
    spaces = "job", "generation"
    for space in spaces:
        actions[0](space)
    while not ending.is_set():
        chance.choice(actions)(chance.choice(spaces))


def use_collectives(world, log, ending):
    def split(turn):
        group = world.split((world.rank + turn) % 2, -world.rank)
        members = group.allgather(f"{turn}.{world.rank}")
        group.free()
        return members

    for turn in itertools.count():
        own = f"{turn}.{world.rank}"
        record(log, ("barrier", turn), world.barrier)
        record(log, ("allgather", turn), world.allgather, own)
        record(log, ("broadcast", turn), world.broadcast, own, turn % world.size)
        record(log, ("split", turn), split, turn)
        if b"end" in world.allgather("end" if ending.is_set() else "", name="end"):
            return


def main(folder):
    def die(failure):
        traceback.print_exception(failure.exc_value)
        os._exit(1)

    threading.excepthook = die
    world, ending = muster.join(), threading.Event()

    def thread(name, function, *arguments):
        log = (folder / f"{name}-{world.rank}.jsonl").open("w", buffering=1)
        return threading.Thread(target=function, args=(world, *arguments, log, ending))

    threads = [thread(f"keys{i}", use_keys, f"{world.rank}.{i}") for i in range(2)]
    threads.append(thread("collectives", use_collectives))
    for each in threads:
        each.start()
    sys.stdin.read()
    ending.set()
    for each in threads:
        each.join()
    world.barrier("over")
    world.leave()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
