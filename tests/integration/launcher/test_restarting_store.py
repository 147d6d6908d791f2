"""A private store stays off the port of a standing store that is only restarting."""

import os
import time
from pathlib import Path

import pytest

from support import SANITIZED, program, wait_until
from support.installed import need_sandboxes
from support.launchers import lines

WAITING = "a standing store had port .* may be restarting"


@pytest.fixture
def port(launchers):
    return launchers.reserve_port()


def markers():
    return list(Path(os.environ["MUSTER_MARKER_DIR"]).glob("muster-store_*"))


def date(marker, seconds):
    os.utime(marker, (time.time() + seconds,) * 2)


def launch(launchers, endpoint, code=0, **options):
    """Runs a job whose launcher soon gives up waiting for a store."""
    patience = ["--rdzv-conf=join_timeout=0.2"] if code else []
    flags = f"--rdzv-endpoint={endpoint}", *patience
    return launchers.run(*flags, script="echo ran", code=code, **options)


def test_a_launcher_waits_for_the_store_and_finds_its_keys(start_store, launchers, port, tmp_path):
    addr = f"127.0.0.1:{port}"
    store = start_store("--data-dir", tmp_path / "data", listen=[addr])
    store.ctl("--job=job", "set", "key", "value")
    store.stop()
    script = f"{program('storectl')} get key"
    launcher = launchers.start(f"--rdzv-endpoint={addr}", "--rdzv-id=job", script=script)
    launcher.wait_for_output(WAITING)
    start_store("--data-dir", tmp_path / "data", listen=[addr])
    assert lines(launcher.finish()) == ["value"]


@pytest.mark.parametrize(
    ("listener", "endpoint", "waits"),
    [
        ("127.0.0.1", "localhost", True),
        ("127.0.0.1", "node", True),
        ("127.0.0.1", "0.0.0.0", True),
        ("0.0.0.0", "127.0.0.2", True),
        ("[::]", "192.0.2.1", True),
        ("[::1]", "[0:0::1]", True),
        ("192.0.2.1", "node", True),
        ("127.0.0.2", "127.0.0.1", False),
        ("0.0.0.0", "[::1]", False),
    ],
)
def test_any_spelling_of_the_address_counts(
    start_store, launchers, network, listener, endpoint, waits
):
    _, via = network.add_host("node")
    start_store("--insecure", listen=[f"{listener}:29600"], via=via).kill()
    launcher = launch(launchers, f"{endpoint}:29600", code=int(waits), via=via)
    assert ("may be restarting" in launcher.err) == waits


def test_other_ports_and_namespaces_are_free(start_store, launchers, network):
    (_, here), (_, there) = network.add_host(), network.add_host()
    start_store(listen=["127.0.0.1:29600"], via=here).stop()
    assert lines(launch(launchers, "127.0.0.1:2960", via=here)) == ["ran"]
    assert lines(launch(launchers, "127.0.0.1:29600", via=there)) == ["ran"]


@pytest.mark.parametrize("seconds", [-61, 3600])
def test_a_stale_marker_is_ignored_and_removed(start_store, launchers, port, seconds):
    start_store(listen=[f"127.0.0.1:{port}"]).stop()
    (marker,) = markers()
    date(marker, seconds)
    assert lines(launch(launchers, f"127.0.0.1:{port}")) == ["ran"]
    start_store(listen=[f"127.0.0.1:{port}"])
    assert not marker.exists()


def test_the_store_keeps_its_marker_fresh_and_in_place(start_store, port):
    store = start_store(listen=[f"127.0.0.1:{port}"], umask=0o077)
    markers()[0].unlink()
    (marker,) = wait_until(markers, "a new marker")
    date(marker, -3600)
    store.stop()
    assert marker.stat().st_mtime > time.time() - 60
    assert marker.stat().st_mode & 0o777 == 0o644


def test_a_link_is_neither_followed_nor_believed(start_store, launchers, port):
    start_store(listen=[f"127.0.0.1:{port}"]).stop()
    (marker,) = markers()
    precious = launchers.write("precious", "keep me", 0o600)
    before = precious.stat()
    marker.unlink()
    marker.symlink_to(precious)
    assert lines(launch(launchers, f"127.0.0.1:{port}")) == ["ran"]
    start_store(listen=[f"127.0.0.1:{port}"]).stop()
    assert precious.stat().st_ctime_ns == before.st_ctime_ns


def test_private_stores_and_port_0_leave_no_marker(store, launchers, port):
    launch(launchers, f"127.0.0.1:{port}")
    assert markers() == []


def test_a_store_that_can_leave_no_marker_says_so(start_store, port):
    store = start_store(listen=[f"127.0.0.1:{port}"], env={"MUSTER_MARKER_DIR": "/dev/null"})
    assert "cannot leave a marker (Not a directory)" in store.log


@pytest.mark.parametrize("writable", ["/run/lock", "/dev/shm"])
def test_either_default_folder_does(processes, launchers, port, tmp_path, writable):
    """The store is another user's, and can write nothing else, as under the systemd unit."""
    need_sandboxes()
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    env = {"MUSTER_MARKER_DIR": None}
    store = processes.start(
        *("bwrap", "--ro-bind", "/", "/", "--proc", "/proc", "--bind", shared, writable),
        *("setpriv", "--reuid=61184", "--regid=61184", "--clear-groups"),
        *("./musterd", "--in-memory", f"--listen=127.0.0.1:{port}"),
        env=env,
        cwd=SANITIZED / "bin",
        umask=0o077,
    )
    store.wait_for_output("listening on")
    store.reap()
    via = "bwrap", "--dev-bind", "/", "/", "--bind", shared, writable
    launcher = launch(launchers, f"127.0.0.1:{port}", code=1, via=via, env=env)
    assert f"see {writable}/muster-store_" in launcher.err
