"""Whatever order things happen in, the binding touches no freed memory and nothing hangs.

Each case is a process of its own, under AddressSanitizer where that build is at hand.
"""

import signal
import subprocess
import textwrap

import pytest

import muster
from support import BUILD, PATIENCE, SANITIZED

PRELUDE = """
import gc, itertools, os, random, signal, sys, threading
import muster

def join(size=1, **options):
    return muster.join(sys.argv[1], "job", size, 0, **options)

def fails(words, function, *arguments):
    try:
        function(*arguments)
    except muster.Error as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"{function} did not fail")

def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread

def crash(hook):
    sys.excepthook(hook.exc_type, hook.exc_value, hook.exc_traceback)
    os._exit(1)

threading.excepthook = crash
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.fixture(scope="module")
def sanitizer():
    if SANITIZED == BUILD:
        return {}
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    return {
        "PYTHONPATH": SANITIZED / "python",
        "PYTHONMALLOC": "malloc",
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",  # Python itself does not free everything.
    }


@pytest.fixture
def start(store, processes, sanitizer):
    def start(source):
        program = PRELUDE + textwrap.dedent(source)
        return processes.python(program, store.addr, env=sanitizer, stdin=subprocess.PIPE)

    return start


@pytest.fixture
def peer(store):
    """Joins the test's own process as rank 1 of 2."""
    joined = []

    def join():
        joined.append(muster.join(store.addr, "job", 2, 1, timeout=PATIENCE))
        return joined[0]

    yield join
    for world in joined:
        world.leave()


def go_on_once_waiting(store, process, count=1):
    store.wait_for_job("job", lambda job: len(job["waits"]) >= count)
    process.stdin.close()


def test_use_after_leave_or_free_is_an_error(start):
    start("""
        world = join()
        group = world.split(0)
        mesh = group.mesh((1, 1), comms=True, backend="store")
        view, axis, comm = mesh.slice(0), mesh.group(0), mesh.comm(0)

        world.free(), axis.free()  # Neither is the caller's to free.
        comm.free(), comm.free()
        fails("communicator was freed", comm.check)
        comm = axis.comm(backend="store")
        comm.check()

        mesh.free(), view.free(), comm.free()
        for call in view.group, axis.barrier, comm.check, comm.abort, mesh.abort:
            fails("mesh was freed", call)
        fails("mesh was freed", mesh.layout.unravel, 0)
        fails("mesh was freed", getattr, comm, "native")

        child = group.split(0)
        group.free()
        fails("group was freed", group.barrier)
        child.barrier()

        world.leave(), world.leave(), child.free()
        for call in world.barrier, child.barrier, world.health, world.job_keys.list_keys:
            fails("has left", call)
        fails("has left", world.progress, 1)
        fails("has left", world.on_alarm, print)
        assert (world.rank, world.size, world.job) == (0, 1, "job")
    """).finish()


def test_any_order_of_dropping_and_freeing(start):
    start("""
        world = join()
        chance = random.Random(1)
        for _ in range(100):
            group = world.split(0)
            mesh = group.mesh((1, 1))
            things = [group, mesh, mesh.slice(0), mesh.flatten([0, 1]).slice(0), mesh.group(1)]
            if chance.random() < 0.5:
                things += [mesh.comm(0, backend="store"), group.pair(0, backend="store")]
            del group, mesh
            chance.shuffle(things)
            while things:
                thing = things.pop()
                thing.cycle = thing if chance.random() < 0.3 else None
                if chance.random() < 0.3:
                    thing.free()
                del thing
                gc.collect(0)
        survivor = world.split(0).mesh(1).group(0)
        del world
        gc.collect()
        survivor.barrier()
    """).finish()


def test_leave_ends_the_waits_of_other_threads(start, store, peer):
    process = start("""
        world = join(2)
        group = world.split(0)
        waits = (world.get, "key"), (group.barrier,)
        threads = [in_thread(fails, "the wait ended because", *wait) for wait in waits]
        sys.stdin.read()
        threads += [in_thread(world.leave) for _ in range(3)]
        for thread in threads:
            thread.join()
    """)
    group = peer().split(0)
    go_on_once_waiting(store, process, 2)
    process.finish()
    assert store.job("job")["members"]["left"] == "0"
    group.free()


def test_freeing_a_group_ends_only_its_own_waits(start, store, peer):
    process = start("""
        world = join(2)
        group = world.split(0)
        stays = in_thread(world.get, "key")
        ends = in_thread(fails, "the wait ended because", group.barrier)
        sys.stdin.read()
        group.free()
        ends.join()
        world.set("key", "")
        stays.join()
    """)
    group = peer().split(0)
    go_on_once_waiting(store, process, 2)
    process.finish()
    group.free()


def test_threads_race_to_use_and_free_the_same_objects(start):
    start("""
        world = join()

        def open_mesh():
            return world.mesh((1, 1), name="m", comms=True, backend="store")

        def comm():
            return world.find_mesh("m").comm(0, backend="store")

        steps = [
            open_mesh,
            lambda: comm().check(),
            lambda: comm().free(),
            lambda: comm().abort(),
            lambda: world.find_mesh("m").abort(),
            lambda: world.find_mesh("m").slice(1).group().barrier(),
            lambda: world.find_mesh("m").free(),
            lambda: world.create_group("g", [0]),
            lambda: world.find_group("g").barrier(),
            lambda: world.find_group("g").free(),
        ]

        def race(seed):
            for step in random.Random(seed).choices(steps, k=400):
                try:
                    step()
                except muster.Error:
                    pass

        sys.setswitchinterval(1e-5)
        threads = [in_thread(race, seed) for seed in range(4)]
        threads[0].join()
        world.leave()
        for thread in threads:
            thread.join()
    """).finish()


def test_an_argument_that_leaves_while_it_is_converted(start):
    start("""
        world = join()

        def ranks():
            world.leave()
            yield 0

        try:
            world.split_ranks(ranks())
        except muster.Error:
            pass
        fails("has left", world.barrier)
    """).finish()


def test_ctrl_c_interrupts_a_join(start, store):
    process = start("join(2)")
    store.wait_for_job("job", lambda job: job["waits"])
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.finish(-signal.SIGINT).err


def test_ctrl_c_fails_the_collective_for_all_and_the_world_goes_on(start, store, peer):
    process = start("""
        world = join(2)
        try:
            world.barrier()
        except KeyboardInterrupt:
            print("interrupted")
        world.barrier()
    """)
    world = peer()
    store.wait_for_job("job", lambda job: [wait for wait in job["waits"] if wait["kind"] != "join"])
    process.send_signal(signal.SIGINT)
    process.wait_for_output("interrupted")
    with pytest.raises(muster.Error) as caught:
        world.barrier()
    assert (caught.value.status, caught.value.ranks) == ("PEER_FAILED", [0])
    world.barrier()
    process.finish()


@pytest.mark.parametrize(
    ("handler", "expected"),
    [("world.set('key', 'from the handler')", "from the handler"), ("world.leave()", "wait ended")],
)
def test_a_signal_handler_may_call_in_during_a_wait(start, store, handler, expected):
    process = start(f"""
        world = join()
        signal.signal(signal.SIGTERM, lambda *_: {handler})
        try:
            print(world.get("key"))
        except muster.Error as error:
            print(error)
    """)
    store.wait_for_job("job", lambda job: [wait for wait in job["waits"] if wait["kind"] == "key"])
    process.terminate()
    assert expected in process.finish().out
    assert store.job("job")["members"]["left"] == "0"


def test_a_lack_of_descriptors_is_an_error_and_no_exit(start):
    source = """
        import contextlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        held = []
        with contextlib.suppress(OSError):
            while True:
                held.append(os.dup(1))
        for _ in range(4):
            fails("Too many open files", muster.connect, sys.argv[1], "job")
            os.close(held.pop())
        for fd in held:
            os.close(fd)
        print(muster.connect(sys.argv[1], "job").add("key", 1))
    """
    finished = start(source).finish()
    assert (finished.out, finished.err) == ("1\n", "")


def test_a_forked_child_does_not_disturb_its_parent(start, store):
    process = start("""
        world = join()
        group, layout = world.split(0), muster.Layout(2)
        comm = group.comm(backend="store")
        waiter = in_thread(world.get, "key")
        sys.stdin.read()
        for ending in "world.leave(); comm.free()", "del group, comm, world; gc.collect()", "":
            if os.fork() == 0:
                fails("fork", world.set, "child", "")
                fails("fork", group.barrier)
                assert layout.unravel(1) == (1,)
                exec(ending)
                sys.exit()
            assert os.wait()[1] == 0
        world.set("key", "")
        waiter.join()
        comm.check()
        assert world.list_keys() == [b"key"]
    """)
    store.wait_for_job("job", lambda job: [wait for wait in job["waits"] if wait["kind"] == "key"])
    process.stdin.close()
    process.finish()


@pytest.mark.parametrize(
    ("ending", "code", "fate"),
    [
        ("pass", 0, "left"),
        ("sys.exit(0)", 0, "left"),
        ("world.on_alarm(print); in_thread(world.get, 'key'); world.barrier()", 0, "left"),
        ("in_thread(lambda: [world.add('n', 1) for _ in itertools.count()])", 0, "left"),
        ("world.mesh(1, comms=True, backend='store')", 0, "left"),
        ("raise RuntimeError", 1, "lost"),
        ("sys.exit(3)", 3, "lost"),
    ],
)
def test_only_a_successful_exit_leaves_in_good_order(start, store, ending, code, fate):
    process = start(f"""
        def main():
            world = join(lease={PATIENCE if fate == "left" else 1})
            {ending}

        main()
    """)
    process.finish(code)
    assert "Sanitizer" not in process.err
    store.wait_for_job("job", lambda job: job["members"][fate] == "0")
