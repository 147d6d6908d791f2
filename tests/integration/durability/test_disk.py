"""A store on a disk that is slow, failing or full."""

import contextlib
import os
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import PATIENCE, Store, Worlds, program, together, wait_until
from support.durable import DurableStore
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
def small_file_system(processes, folder):
    """Gives a store, and what makes room for it."""
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]).returncode != 0:
        pytest.skip("mounting a small file system needs root")
    try:
        ballast = folder / "ballast"
        ballast.write_bytes(bytes(7 * MEBIBYTE))
        with contextlib.closing(DurableStore(processes, folder / "data")) as store:
            yield store, ballast.unlink
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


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
