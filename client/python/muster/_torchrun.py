"""The rendezvous backend behind `torchrun --rdzv-backend=muster`.

torchrun keeps its workers. Beside it runs a muster-run that forms each generation and serves
PyTorch's store, and whose one worker is a placeholder that answers to this module.

With MUSTER_REPLACE_TORCHRUN=1, torchrun becomes muster-run instead.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import traceback
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

from torch.distributed import DistStoreError, TCPStore
from torch.distributed.elastic.rendezvous.api import (
    RendezvousClosedError,
    RendezvousError,
    RendezvousHandler,
    RendezvousInfo,
    RendezvousParameters,
    RendezvousStoreInfo,
)

from muster._mirror import Mirror

_PR_SET_PDEATHSIG = 1
_NO_LIMIT = 2**31 - 1  # torchrun counts the restarts.
_TORCHRUN_GRACE_SECONDS = 30  # Its --shutdown-timeout does not apply to restarts.
_STOP_SECONDS = 90  # For torchrun to stop its workers, beyond their grace period.
_LONGEST_SECONDS = 49 * 86400  # The most that muster-run takes.
_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 0.5
_LAUNCHER_SETTINGS = "PET_MASTER_ALLOW", "PET_NO_HOOK"  # Flags that torchrun does not have.
_HOOK_VARIABLES = "MUSTER_HOOK", "PYTHONPATH"
_CREDENTIALS = "MUSTER_TOKEN", "MUSTER_TOKEN_FILE", "MUSTER_TLS_CERT", "MUSTER_TLS_KEY"


def _find_launcher() -> str:
    folders = sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)
    if (path := shutil.which("muster-run", path=os.pathsep.join(folders))) is None:
        raise RendezvousError("--rdzv-backend=muster needs muster-run; put its folder on PATH")
    return path


def _torchrun_variables() -> dict[str, Any]:
    """Finds the variables of launch_agent() in the stack, since a backend is told little."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "launch_agent" and "entrypoint" in frame.f_locals:
            return dict(frame.f_locals)
    return {}


def _grace_seconds() -> int:
    """Outlasts torchrun's grace period, since its workers die with their placeholder."""
    given = getattr(_torchrun_variables().get("config"), "shutdown_timeout", None) or 0
    return min(max(given, _TORCHRUN_GRACE_SECONDS) + _STOP_SECONDS, _LONGEST_SECONDS)


def _launcher_flags(parameters: RendezvousParameters) -> list[str]:
    # torchrun always adds "timeout", which only its static backend reads.
    settings = (f"{key}={value}" for key, value in parameters.config.items() if key != "timeout")
    role = getattr(_torchrun_variables().get("config"), "role", None) or "default"
    return [
        f"--role={role}",
        "--rdzv-backend=muster",
        f"--rdzv-endpoint={parameters.endpoint}",
        f"--rdzv-id={parameters.run_id}",
        f"--rdzv-conf={','.join(settings)}",
        f"--local-addr={parameters.local_addr or ''}",
        f"--nnodes={parameters.min_nodes}:{parameters.max_nodes}",
        f"--max-restarts={_NO_LIMIT}",
        f"--shutdown-timeout={_grace_seconds()}",
    ]


def _command_of_workers() -> list[str]:
    variables = _torchrun_variables()
    if not isinstance(entrypoint := variables.get("entrypoint"), str):
        return []
    return [os.path.basename(entrypoint), *map(str, variables.get("args", ()))]


def _start_launcher(parameters: RendezvousParameters, agent_path: str) -> subprocess.Popen[bytes]:
    for_torchrun = "PET_", "TORCHELASTIC_"
    env = {
        name: value
        for name, value in os.environ.items()
        if name in _LAUNCHER_SETTINGS or not name.startswith(for_torchrun)
    }
    # These differ by node, so they must not be arguments, which tell one job from another.
    env |= {
        "PYTHON_EXEC": sys.executable,
        "TORCHRUN_AGENT_SOCKET": agent_path,
    }
    # With -m, a file in the user's folder could shadow a module that the placeholder imports.
    script = os.path.join(os.path.dirname(__file__), "_placeholder.py")
    placeholder = script, *_command_of_workers()
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        [_find_launcher(), *_launcher_flags(parameters), *placeholder],
        env=env,
        stdin=subprocess.DEVNULL,
        # On a signal torchrun never calls shutdown(), and its workers need the gateway to the
        # last. So the launcher gets no signal from the terminal, but one when torchrun has gone.
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),  # noqa: PLW1509
    )


def _describe(failure: BaseException) -> str:
    if not getattr(failure, "failures", None):
        return f"torchrun failed: {failure!r}"
    rank, first = failure.get_first_failure()  # type: ignore[attr-defined]
    return f"torchrun's rank {rank} exited with code {first.exitcode}"


def _is_readable(channel: socket.socket, seconds: float) -> bool:
    poll = select.poll()
    poll.register(channel, select.POLLIN)
    return bool(poll.poll(1000 * seconds))


class _AgentStore(TCPStore):
    """Ends the agent's waits for its peers with the generation, as a dead peer never would."""

    timeout: timedelta  # Inherited, but missing from PyTorch's type stubs.

    def __init__(self, host: str, port: int, placeholder: socket.socket) -> None:
        super().__init__(host, port)
        self._placeholder = placeholder

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        deadline = time.monotonic() + (timeout or self.timeout).total_seconds()
        pause = 0.001
        while not self.check(keys):
            if _is_readable(self._placeholder, pause) and not self.check(keys):
                raise DistStoreError("the other agents will not come; muster-run has said why")
            if time.monotonic() > deadline:
                raise DistStoreError(f"timed out waiting for the other agents to set {keys[0]}")
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return super().get(key)

    def multi_get(self, keys: list[str]) -> list[bytes]:
        self.wait(keys)
        return super().multi_get(keys)


class Handler(RendezvousHandler):
    def __init__(self, parameters: RendezvousParameters) -> None:
        self._run_id = parameters.run_id
        self._placeholder: socket.socket | None = None
        self._mirror: Mirror | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="muster-")  # Closed to other users.
        path = os.path.join(self._folder.name, "agent")
        self._listener = socket.create_server(path, family=socket.AF_UNIX)
        self._launcher = _start_launcher(parameters, path)
        self._environment = {name: os.environ.get(name) for name in _HOOK_VARIABLES}
        # The launcher speaks for torchrun's workers, which would inherit these.
        self._environment |= {name: os.environ.pop(name, None) for name in _CREDENTIALS}
        weakref.finalize(self, self._launcher.terminate)

    def get_backend(self) -> str:
        return "muster"

    def get_run_id(self) -> str:
        return self._run_id

    @property
    def use_agent_store(self) -> bool:
        return True

    def _dismiss_placeholder(self, **order: object) -> None:
        if self._mirror is not None:
            self._mirror.stop()
            self._mirror = None
        if self._placeholder is not None:
            with self._placeholder, contextlib.suppress(OSError):
                self._placeholder.sendall(json.dumps(order).encode() + b"\n")
            self._placeholder = None

    def _next_placeholder(self) -> Any:
        """Waits for a placeholder and returns its greeting, or None if it died before that."""
        while not _is_readable(self._listener, _POLL_SECONDS):
            if self._launcher.poll() == 0:
                # A spare that was never needed. torchrun trips over RendezvousGracefulExitError.
                raise SystemExit(0)
            if self._launcher.returncode is not None:
                raise RendezvousClosedError("the job cannot go on; muster-run has said why, above")
        self._placeholder, _ = self._listener.accept()
        with self._placeholder.makefile() as lines:
            return json.loads(lines.readline() or "null")

    def next_rendezvous(self) -> RendezvousInfo:
        greeting = None
        while greeting is None:
            # This restarts the job, unless it is restarting already.
            self._dismiss_placeholder(failure="a worker of torchrun failed on this node")
            greeting = self._next_placeholder()
        master = greeting["MASTER_ADDR"], int(greeting["MASTER_PORT"])
        gateway = master
        if "MUSTER_HOOK" in greeting:
            gateway = "127.0.0.1", int(greeting["MUSTER_HOOK"].split()[-1])
            # torchrun's workers inherit these.
            os.environ.update({name: greeting[name] for name in _HOOK_VARIABLES})
        assert self._placeholder is not None
        self._mirror = Mirror(self._placeholder, self._launcher.pid)
        store = _AgentStore(*gateway, self._placeholder)
        rank, size = int(greeting["GROUP_RANK"]), int(greeting["GROUP_WORLD_SIZE"])
        return RendezvousInfo(store, rank, size, RendezvousStoreInfo(*master))

    def _restore_environment(self) -> None:
        for name, value in self._environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def num_nodes_waiting(self) -> int:
        """Anything but 0 makes torchrun stop its workers and come back, spending no restart."""
        if self._placeholder is None or not _is_readable(self._placeholder, 0):
            return 0
        if self._mirror is not None:
            self._mirror.follow_death()  # Before torchrun's SIGTERM, on which they might save.
        return 1

    def is_closed(self) -> bool:
        return self._launcher.poll() is not None

    def set_closed(self) -> None:
        self._dismiss_placeholder(failure="torchrun closed the rendezvous", final=True)

    def shutdown(self) -> bool:
        # Some releases, such as 2.6, also call from the agent's _shutdown(), after a failure or a
        # signal as after a success. Only the later call from the launcher says which it was.
        if sys._getframe(1).f_code.co_name == "_shutdown":
            return True
        # torchrun tells no outcome, but calls this while its failure is being raised.
        failure = sys.exc_info()[1]
        if self._placeholder is None or self.num_nodes_waiting():
            self._launcher.terminate()
        if failure is None:
            self._dismiss_placeholder()
        else:
            self._dismiss_placeholder(failure=_describe(failure), final=True)
        self._listener.close()
        code = self._launcher.wait()  # It stays until the other nodes are done.
        self._folder.cleanup()
        self._restore_environment()
        if failure is None and code != 0:
            # The workers here have finished, but the job has not. torchrun would exit 0.
            raise SystemExit("the job did not succeed; muster-run has said why, above")
        return True


def _replace_torchrun() -> NoReturn:
    """Runs muster-run on torchrun's own command line, for those who cannot change that."""
    module = getattr(sys.modules["__main__"].__spec__, "name", None)
    if os.path.basename(sys.argv[0]) != "torchrun" and module != "torch.distributed.run":
        raise RendezvousError(
            f"MUSTER_REPLACE_TORCHRUN is set, but {sys.argv[0]} is not torchrun; start the job with"
            " torchrun or muster-run, or set PET_RDZV_BACKEND=static"
        )
    # The backend was only the way in. Without it the line means what it meant to its author.
    ours = "MUSTER_REPLACE_TORCHRUN", "PET_RDZV_BACKEND"
    env = {name: value for name, value in os.environ.items() if name not in ours}
    env["PYTHON_EXEC"] = env.get("PYTHON_EXEC") or sys.executable
    # Python ignores these, and workers would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    launcher = _find_launcher()
    os.execve(launcher, [launcher, *sys.argv[1:]], env)


def _create_handler(parameters: RendezvousParameters) -> RendezvousHandler:
    replace = os.environ.get("MUSTER_REPLACE_TORCHRUN", "").strip()
    if replace not in ("", "0", "1"):
        raise RendezvousError(f"MUSTER_REPLACE_TORCHRUN is {replace!r}; use 1 or 0")
    if replace == "1":
        _replace_torchrun()
    return Handler(parameters)


def handler_factory() -> Callable[[RendezvousParameters], RendezvousHandler]:
    """The entry point in the group torchrun.handlers."""
    return _create_handler
