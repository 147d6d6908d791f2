"""A store on a disk that is slow, failing or full."""

import contextlib
import os
import resource
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import PATIENCE, Store, Worlds, program, together, wait_until
from support.durable import DurableStore
from support.launchers import raw_worker
from support.load import Load

MEBIBYTE = 1 << 20


def test_nothing_is_acknowledged_or_shown_before_it_is_synced(store, disk, worlds):
    writer, reader = worlds(2, lease=2)
    writer.set("k", "old")
    disk.stall()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(writer.set, "k", "new")
        wait_until(disk.is_holding_a_sync)
        reading = pool.submit(reader.get, "k")
        time.sleep(5)  # The clients give up on their connections, and then a lease goes by.
        assert not writing.done()
        assert not reading.done()
        disk.resume()
        assert reading.result() == b"new"
        writing.result()
    together(lambda world: world.barrier(), [writer, reader])


def test_a_client_that_comes_during_the_load_waits_for_the_state(store, disk, processes):
    store.ctl("set", "--job", "job", "k", "v")
    store.kill()
    disk.stall()
    loading = Store(processes, "--data-dir", store.folder, env=disk.env)
    wait_until(disk.is_holding_a_sync)
    words = f"--addr={loading.addr}", f"--timeout={PATIENCE}", "--job=job", "list"
    listing = processes.start(program("storectl"), *words)
    connections = "ss", "--no-header", "--tcp", "--numeric", f"sport = {loading.port}"
    wait_until(lambda: subprocess.check_output(connections), "the client to connect")
    disk.resume()
    assert listing.finish().out == "k\n"
    loading.stop()


def test_commits_that_fail_are_a_pause(store, disk, processes, tmp_path):
    load = Load(processes, store.addr, tmp_path / "history")
    for failures in range(1, 9):
        load.wait_for_progress()
        disk.fail_once()
        wait_until(disk.has_failed, f"failure {failures}")
    load.wait_for_progress()
    load.finish()
    assert "Input/output error" in store.log


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_the_folder_s_size_follows_the_live_state(store):
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        for _ in range(24):
            keys.set("rewritten", os.urandom(MEBIBYTE))
        assert bytes_in(store.folder) < 10 * MEBIBYTE
        keys.multi_set({f"k{i}": os.urandom(MEBIBYTE) for i in range(12)})
        assert bytes_in(store.folder) > 12 * MEBIBYTE
        for key in keys.list_keys():
            keys.delete(key)
        wait_until(lambda: bytes_in(store.folder) < 3 * MEBIBYTE, "the folder to shrink")


@contextlib.contextmanager
def store_on_tmpfs(processes, folder, size, *flags):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        with contextlib.closing(DurableStore(processes, folder / "data", *flags)) as store:
            yield store
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def crowd(folder, leaving):
    """Fills the disk as another program would."""
    other = folder / "other"
    other.write_bytes(bytes(shutil.disk_usage(folder).free - leaving))
    return other


@contextlib.contextmanager
def small_file_system(processes, folder):
    """Gives a store, and what makes room for it."""
    with store_on_tmpfs(processes, folder, "8m") as store:
        yield store, crowd(folder, leaving=MEBIBYTE).unlink


@contextlib.contextmanager
def limited_files(processes, folder):
    def limit(size):
        resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with contextlib.closing(DurableStore(processes, folder)) as store:
        limit(MEBIBYTE // 2)
        yield store, lambda: limit(resource.RLIM_INFINITY)


def succeeds(function, *arguments):
    with contextlib.suppress(muster.Error):
        function(*arguments)
        return True
    return False


@pytest.mark.parametrize(
    ("cramped", "cause"),
    [(small_file_system, "No space left on device"), (limited_files, "File too large")],
)
def test_a_full_disk_fails_writes_with_the_reason_until_there_is_room(
    processes, tmp_path, cramped, cause
):
    with cramped(processes, tmp_path / "small") as (store, make_room):
        worlds = Worlds(store)
        both = worlds(2)
        keys, written = both[0].job_keys, {}
        with pytest.raises(muster.Error, match=f"is full \\({cause}\\); make room"):
            for i in range(1000):
                value = os.urandom(100_000)
                keys.set(f"k{i}", value)
                written[f"k{i}"] = value
        assert written
        assert len(keys.list_keys()) == len(written)
        assert keys.multi_get(written) == list(written.values())
        assert store.ctl("list", "--job", "job").out.split() == sorted(written)

        make_room()
        wait_until(lambda: succeeds(keys.add, "count", 1), "writes to work again")
        together(lambda world: world.barrier(), both)
        store.crash_and_restart()
        assert keys.multi_get([*written, "count"]) == [*written.values(), b"1"]
        worlds.leave()


def hoard(store, job, size, at_once=1):
    """Stores until it is refused, and returns how much, and why."""
    with muster.connect(store.addr, job, timeout=PATIENCE) as keys:
        for turn in range(1000):
            try:
                keys.multi_set({f"k{turn}.{i}": bytes(size) for i in range(at_once)})
            except muster.Error as error:
                return turn * at_once * size, error
    raise AssertionError("there was no limit")


def test_a_job_gets_half_of_what_the_others_leave_of_the_disk(processes, tmp_path):
    with store_on_tmpfs(processes, tmp_path / "small", "32m") as store:
        for job, share in ("first", 16), ("second", 8):
            stored, error = hoard(store, job, MEBIBYTE // 4)
            assert error.status == "TOO_LARGE"
            assert f'job "{job}" would take' in str(error)
            assert "bytes of the store's journal" in str(error)
            assert share - 1 <= stored / MEBIBYTE <= share
        store.ctl("set", "--job=small", "k", "v")
        assert "takes no changes" not in store.log


def test_a_collective_s_data_counts_against_the_share_of_the_journal(processes, tmp_path):
    with contextlib.closing(
        DurableStore(processes, tmp_path / "data", "--max-journal=4M")
    ) as store:
        worlds = Worlds(store)
        both = worlds(2)

        def gather(world):
            with pytest.raises(muster.Error, match="raise the store's --max-journal"):
                world.allgather(bytes(2 * MEBIBYTE))
            return world.allgather(bytes(MEBIBYTE))

        assert together(gather, both) == [[bytes(MEBIBYTE)] * 2] * 2
        worlds.leave()


@pytest.mark.parametrize(("size", "at_once"), [(MEBIBYTE, 1), (300, 1000)])
def test_removing_a_job_frees_a_full_disk(processes, tmp_path, size, at_once):
    folder = tmp_path / "small"
    with store_on_tmpfs(processes, folder, "16m", "--max-journal=1G") as store:
        store.ctl("set", "--job=job", "k", "v")
        stored, error = hoard(store, "hog", size, at_once)
        assert "or `storectl rm` a job" in str(error)
        with contextlib.suppress(OSError):  # The store probes for room meanwhile.
            crowd(folder, leaving=0)
        store.ctl("rm", "hog", "--force", f"--timeout={PATIENCE}")
        wait_until(lambda: shutil.disk_usage(folder).free > stored - 2 * MEBIBYTE, "the room")
        with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
            wait_until(lambda: succeeds(keys.add, "count", 1), "writes to work again")
            store.crash_and_restart()
            assert keys.multi_get(["k", "count"]) == [b"v", b"1"]
        assert "hog" not in store.ctl("jobs").out


def test_waits_on_a_full_journal_end_and_name_the_cause(processes, tmp_path):
    waits = [
        lambda world: world.barrier(),
        lambda world: world.split(0),
        lambda world: world.set("k", "v"),
        lambda world: world.get("unset"),
        lambda world: world.abort("enough"),
    ]

    def fail(wait, world):
        with pytest.raises(muster.Error, match=r"is full \(File too large\)"):
            wait(world)
        world.leave()

    with limited_files(processes, tmp_path / "data") as (store, _):
        # No heartbeat, which would bring the cause too, is due before these deadlines.
        worlds = [muster.join(store.addr, f"job{i}", 1, 0, timeout=1) for i in range(len(waits))]
        resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, (8192, resource.RLIM_INFINITY))
        store.ctl("set", "--job=other", "k", "v", code=4)
        with ThreadPoolExecutor(len(waits)) as pool:
            list(pool.map(fail, waits, worlds))
        assert "is full" in store.ctl("wait", "--job=other", "--timeout=0.1", "k", code=None).err


def test_the_write_that_finds_the_disk_full_blames_the_disk(processes, tmp_path):
    with limited_files(processes, tmp_path / "data") as (store, _):
        resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, (8192, resource.RLIM_INFINITY))
        said = store.ctl("set", "--job=job", "k", "v", code=4).err
        assert "is full (File too large); make room" in said
        assert "address" not in said


def test_loading_the_journal_again_does_not_look_like_a_restart(store, disk):
    wait_until(lambda: store.status()["uptime_ms"] > 500, "the store to age")
    disk.fail_once()
    store.ctl("set", "--job=job", f"--timeout={PATIENCE}", "k", "v")
    assert disk.has_failed()
    assert store.status()["uptime_ms"] > 500


def test_the_address_is_not_blamed_once_it_has_led_to_a_store(store):
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        keys.set("k", "v")
        store.kill()
        with pytest.raises(muster.Error, match=r"no store answered.*; look at the store, its log"):
            keys.get("k", timeout=0.1)


def test_running_jobs_wait_out_a_full_disk_and_stay_in_step(processes, launchers, tmp_path):
    with limited_files(processes, tmp_path / "data") as (store, make_room):
        worlds = Worlds(store)
        first, second = worlds(2, lease=3)
        words = f"--rdzv-endpoint={store.addr}", "--rdzv-id=launched", "--max-restarts=1"
        script = "echo up; await full; exit $((1 - TORCHELASTIC_RESTART_COUNT))"
        launcher = launchers.start(*words, script=script)
        launcher.wait_for_output("up")
        resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, (8192, resource.RLIM_INFINITY))
        assert not succeeds(first.set, "k", "v")
        launchers.release("full")

        with ThreadPoolExecutor() as pool:
            patient = pool.submit(second.allgather, "second", name="patient")
            with pytest.raises(muster.Error, match=r"could not write at the deadline.*is full"):
                first.barrier("hasty", timeout=0.1)
            make_room()
            assert first.allgather("first", name="patient") == patient.result()
        with pytest.raises(muster.Error) as caught:
            second.barrier("hasty")
        assert (caught.value.status, caught.value.ranks) == ("PEER_FAILED", [0])
        assert launcher.finish().out == "up\nup\n"
        worlds.leave()


def test_pytorch_s_requests_wait_out_a_full_disk_in_their_order(processes, launchers, tmp_path):
    worker = raw_worker("""
        client = connect_as_hooked_worker()
        client.ask(Op.QUEUE_PUSH, b"queue", b"item").ask(Op.SET, b"key", b"old").flush()
        say("up")
        wait_for("full")
        client.ask(Op.SET, b"key", b"new")
        say(client.ask(Op.GET, b"key").value().decode())
        say(client.ask(Op.QUEUE_POP, b"queue").number(), client.value().decode())
    """)
    with limited_files(processes, tmp_path / "data") as (store, make_room):
        launcher = launchers.start(f"--rdzv-endpoint={store.addr}", "--rdzv-id=job", *worker)
        launcher.wait_for_output("up")
        resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, (8192, resource.RLIM_INFINITY))
        store.ctl("set", "--job=other", "k", "v", code=4)
        launchers.release("full")
        wait_until(lambda: "is full" in str(store.job("job")["diagnosis"]), "the job to wait")
        make_room()
        assert launcher.finish().out == "up\nnew\n1 item\n"
