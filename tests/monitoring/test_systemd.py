"""musterd as a service. `./dev campaign systemd` runs the units in a virtual machine."""

import contextlib
import re
import shutil
import signal
import socket

import pytest

import muster
from support import PATIENCE, ROOT, SANITIZED, program

UNITS = ROOT / "deploy/systemd"

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


@pytest.fixture
def units(tmp_path):
    """Copies that start the musterd of this build."""
    for unit in UNITS.glob("musterd*.s*"):
        text = unit.read_text().replace("/usr/bin/musterd", program("musterd"))
        (tmp_path / unit.name).write_text(text)
    return sorted(tmp_path.iterdir())


def test_the_units_verify_without_a_warning(processes, units):
    assert len(units) == 3
    assert processes.run("systemd-analyze", "verify", "--recursive-errors=no", *units).err == ""


def test_the_service_is_hardened(processes):
    command = "systemd-analyze", "security", "--offline=true", "--threshold=15"
    assert "Overall exposure level" in processes.run(*command, UNITS / "musterd.service").out


def test_the_units_set_only_variables_that_musterd_reads(processes):
    usage = processes.run(program("musterd"), "--help").out
    text = (UNITS / "musterd.service").read_text() + (UNITS / "musterd.env").read_text()
    variables = re.findall(r"MUSTERD_(\w+)=", text)
    assert variables
    for variable in variables:
        assert f"--{variable.lower().replace('_', '-')} " in usage


class Manager:
    """Stands in for systemd's end of the notification socket."""

    def __init__(self):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind("")
        self.socket.settimeout(PATIENCE)
        self.env = {"NOTIFY_SOCKET": f"@{self.socket.getsockname()[1:].decode()}"}

    def hear_until(self, wanted):
        """The messages before that one."""
        return list(iter(lambda: self.socket.recv(4096).decode(), wanted))

    def close(self):
        self.socket.close()


@pytest.fixture
def manager():
    with contextlib.closing(Manager()) as manager:
        yield manager


def free_port(stack):
    """Until the stack unwinds, only a server with SO_REUSEADDR can take it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def test_the_first_client_activates_it_and_each_socket_keeps_its_role(processes, manager):
    with contextlib.ExitStack() as stack:
        web, native = free_port(stack), free_port(stack)
        service = processes.start(
            *("systemd-socket-activate", "-l", web, "-l", native, "--fdname=http:musterd.socket"),
            *("-E", "NOTIFY_SOCKET", "-E", "MUSTER_MARKER_DIR"),
            *(SANITIZED / "bin/musterd", "--in-memory"),
            env=manager.env,
        )
        service.wait_for_output(r"(?s)(Listening on.*){2}")
    assert "musterd 1" not in service.err
    muster.join(native, "job", 1, timeout=PATIENCE).leave()
    assert manager.hear_until("READY=1") == ["STATUS=serving"]
    assert re.findall("listening on (.*)", service.err) == [native, f"http://{web}"]
    with socket.create_connection(web.split(":"), PATIENCE) as probe:
        probe.sendall(b"GET /readyz HTTP/1.0\r\n\r\n")
        assert probe.recv(12) == b"HTTP/1.0 200"
    service.terminate()
    manager.hear_until("STOPPING=1")
    service.finish()


def test_it_is_not_ready_while_it_cannot_load_its_state(start_store, manager):
    with contextlib.ExitStack() as stack:
        store = start_store(f"--etcd=http://{free_port(stack)}", "--etcd-lease=2", env=manager.env)
        assert manager.hear_until("STATUS=loading the journal") == []
        assert re.match(b"STATUS=etcd .* is out of reach", manager.socket.recv(4096))
        store.stop()
    assert "READY=1" not in manager.hear_until("STOPPING=1")


def test_the_watchdog_hears_nothing_from_a_store_that_hangs(start_store, manager):
    store = start_store(env={**manager.env, "WATCHDOG_USEC": 200_000})
    for _ in range(3):
        manager.hear_until("WATCHDOG=1")
    store.process.send_signal(signal.SIGSTOP)
    manager.socket.settimeout(0.3)
    with pytest.raises(TimeoutError):
        manager.hear_until("nothing")
    store.process.send_signal(signal.SIGCONT)
    manager.socket.settimeout(PATIENCE)
    manager.hear_until("WATCHDOG=1")


def test_a_private_store_does_not_speak_for_its_launchers_service(start_store, manager):
    start_store("--private=job", env=manager.env).stop()
    manager.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.socket.recv(4096)
