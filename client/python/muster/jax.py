"""Starts JAX's distributed runtime from a Muster world.

    import muster
    muster.jax.initialize()  # In place of jax.distributed.initialize().

JAX keeps its own coordination service, in rank 0. Muster tells every rank where that is.
"""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from muster import _native
from muster._errors import Error, PeerLost
from muster._types import Seconds
from muster._world import World, join, worlds

__all__ = ["initialize"]

_NAME = "muster.jax.initialize"  # What status shows while a rank is missing.
_LOOPBACK = "127.0.0.1"


def initialize(world: World | None = None, **options: Any) -> World:
    """Calls jax.distributed.initialize() for the ranks of `world`, and returns that world.

    Every rank calls it, before any computation. The default world is the one that this process has
    joined, or else that of muster.join(). The `options` go to JAX, and win over Muster's choices,
    as do JAX's own variables. Muster makes rank 0 the coordinator, on a fresh port in each
    generation, and divides the GPUs that a node's ranks all see among them.

    An uncaught exception or a lost rank then ends the process at once, without the remaining atexit
    handlers. To outlive a lost rank and save, set a SIGTERM handler after this call. Fail by
    raising: after sys.exit(1), JAX waits five minutes for the other ranks.
    """
    import jax

    options = {name: value for name, value in options.items() if value is not None}
    timeout = options.get("initialization_timeout")
    if world is None:
        world = _default_world(timeout)
    # JAX would take the scheduler's task for this process, and leave it one GPU.
    chosen: dict[str, Any] = {"cluster_detection_method": "deactivate"}
    chosen |= {"num_processes": world.size, "process_id": world.rank}

    given = "local_device_ids" in options or _variable("JAX_LOCAL_DEVICE_IDS")
    uses_gpus = jax.config.values["jax_platforms"] != "cpu"
    chosen["local_device_ids"] = _share_gpus(world, uses_gpus and not given, timeout)

    address = options.pop("coordinator_address", None) or _variable("JAX_COORDINATOR_ADDRESS")
    with contextlib.ExitStack() as stack:
        if world.is_master and not address:
            host = _reachable_host(world)
            port = _variable("JAX_COORDINATOR_PORT") or stack.enter_context(_reserved_port())
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            if host == _LOOPBACK and not _variable("JAX_COORDINATOR_BIND_ADDRESS"):
                chosen["coordinator_bind_address"] = address  # JAX would serve every interface.
        of_rank_0 = world.broadcast(address, name=_NAME, timeout=timeout).decode()
        address = address or of_rank_0
        _bypass_proxies(address)
        jax.distributed.initialize(address, **(chosen | options))

    atexit.register(_exit_if_failed)
    if not jax.config.values.get("jax_enable_recoverability"):
        _exit_when_a_rank_is_lost(world)
    return world


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _default_world(timeout: Seconds) -> World:
    if len(worlds) > 1:
        raise Error(f"this process is in {len(worlds)} worlds; pass one to {_NAME}()")
    return next(iter(worlds)) if worlds else join(timeout=timeout)


# Local devices


def _share_gpus(world: World, wants_share: bool, timeout: Seconds) -> list[int] | None:
    """Divides GPUs equally among the node's ranks that see the same ones. None means all."""
    node = world.split_node(name=_NAME, timeout=timeout)
    if node.size == 1:
        return None
    gpus = _native.gpu_bus_ids() if wants_share else []
    # Slurm gives every task the same numbers for different GPUs, and MIG slices share a bus id.
    view = repr((gpus, _variable("CUDA_VISIBLE_DEVICES"))).encode()
    views = node.allgather(view, name=_NAME, timeout=timeout)
    sharers = views.count(view)
    if not gpus or sharers == 1:
        return None
    if sharers > len(gpus):
        raise Error(
            f"{sharers} ranks on {world.host} see the same {len(gpus)} GPU{'s' * (len(gpus) > 1)};"
            " start fewer on it, or set JAX_LOCAL_DEVICE_IDS or JAX_PLATFORMS=cpu"
        )
    share = len(gpus) // sharers
    first = share * views[: node.rank].count(view)
    return list(range(first, first + share))


# The coordinator's address


def _reachable_host(world: World) -> str:
    """How the other ranks reach this one, which is rank 0."""
    if _variable("TORCHELASTIC_RUN_ID") and _variable("MASTER_ADDR"):
        master = _variable("MASTER_ADDR").strip("[]")  # Pinned ranks may put rank 0 elsewhere.
        return _address_towards(master) or master
    if world.node_count == 1:
        return _LOOPBACK
    return _address_towards(_store_host()) or socket.gethostname()


def _store_host() -> str | None:
    store = _variable("MUSTER_ADDR").partition(",")[0].strip().rpartition("://")[2]
    with contextlib.suppress(ValueError):
        return None if store.startswith("unix:") else urlsplit(f"//{store}").hostname
    return None


def _address_towards(host: str | None) -> str | None:
    """This host's address on its route to `host`, unless that is a loopback address."""
    try:
        family, kind, _, _, peer = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(peer)  # This only picks the route. Nothing is sent.
            own: str = probe.getsockname()[0]
    except (OSError, ValueError):
        return None
    return None if own.startswith("127.") or own == "::1" else own


@contextlib.contextmanager
def _reserved_port() -> Iterator[int]:
    """A free port, which gRPC can bind but the kernel hands to nobody else meanwhile."""
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    with socket.socket(family) as holder:
        if family == socket.AF_INET6:
            holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        holder.bind(("", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder.getsockname()[1]


def _bypass_proxies(address: str) -> None:
    """gRPC would dial the coordinator through http_proxy, and hang."""
    if any(map(_variable, ("grpc_proxy", "https_proxy", "http_proxy"))):
        # gRPC reads no_proxy only while its own variable is unset.
        exempt = os.environ.get("no_grpc_proxy", _variable("no_proxy"))  # noqa: SIM112
        host = address.rpartition(":")[0].strip("[]")
        os.environ["no_grpc_proxy"] = f"{exempt},{host}".lstrip(",")  # noqa: SIM112


# Failing without delay


def _exit_now(code: int) -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code)


def _exit_if_failed() -> None:
    """Skips JAX's exit handler after an uncaught exception.

    That waits five minutes for the other ranks to exit, while they wait for this one's data.
    """
    traceback = getattr(sys, "last_traceback", None)
    # Consoles and test runners also record exceptions, but those do not reach the outermost frame.
    if traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1"):
        _exit_now(128 + signal.SIGINT if sys.last_type is KeyboardInterrupt else 1)


def _exit_when_a_rank_is_lost(world: World) -> None:
    """Exits as soon as a rank is lost. JAX would do so only after 100 s without heartbeats.

    A launcher cannot hasten it, since JAX takes SIGTERM for a notice of preemption and runs on.
    """
    displaced = signal.getsignal(signal.SIGTERM)

    def on_alarm(alarm: Error) -> None:
        script_handles_sigterm = signal.getsignal(signal.SIGTERM) != displaced
        if not script_handles_sigterm and (
            isinstance(alarm, PeerLost) or alarm.status == "ABORTED"
        ):
            logging.getLogger("muster").error("JAX cannot go on: %s", alarm)
            _exit_now(1)

    if world._alarm_callback is None:
        world.on_alarm(on_alarm)
