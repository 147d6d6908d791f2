"""The worker hook. It sends PyTorch's connections for MASTER_ADDR to this node's own gateway, and
lets the launcher see where the worker waits.

Every gateway serves the same keys, so the first only spares one node a connection for each rank.
The hook never imports PyTorch, and leaves alone whatever it does not recognise. It runs on Python
3.8. At start-up it imports only modules that the script cannot have its own of.
"""

import _imp
import os
import sys
from _frozen_importlib_external import FileFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _muster_probe import Probe

FOLDER = os.path.dirname(__file__)
LOOPBACK = "127.0.0.1"
PARAMETERS = "host_name", "port", "world_size", "is_master"  # The first of TCPStore's.


def hide_source(code: "Any") -> "Any":
    """coverage.py would look for the hook's files after the launcher has removed them."""
    _imp._fix_co_filename(code, f"<muster/{os.path.basename(code.co_filename)}>")  # type: ignore[attr-defined]
    return code


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> "Any":
        return hide_source(super().get_code(fullname))


hide_source(sys._getframe().f_code)
sys.path_importer_cache[FOLDER] = FINDER = FileFinder(FOLDER, (Loader, [".py"]))


class TorchWatch:
    """An import finder that waits for PyTorch. It finds only the hook's own modules, whose folder
    has left sys.path, so it is in none of the script's tracebacks."""

    def __init__(self, patches: "list[Callable[[Any], None]]") -> None:
        self._patches = patches

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name.startswith("_muster_"):
            return FINDER.find_spec(name)
        module = sys.modules.get("torch._C._distributed_c10d") if self._patches else None
        while hasattr(module, "TCPStore") and hasattr(module, "ProcessGroup") and self._patches:
            try:  # noqa: SIM105
                self._patches.pop()(module)
            except (AttributeError, KeyError, TypeError):
                pass
        return None


class StoreRedirect:
    def __init__(self, host: str, port: str, gateway_socket: str, gateway_port: str) -> None:
        """These are the launcher's own values, which a wrapper script may have changed since."""
        self._master = host, int(port)
        self._gateway = LOOPBACK, int(gateway_port)
        self._gateway_socket = gateway_socket.replace("unix:@", "\0", 1)

    def _applies(self, arguments: "dict[str, Any]") -> bool:
        import socket

        address = arguments.get("host_name"), arguments.get("port")
        if address != self._master or arguments.get("is_master"):
            return False
        # A wrapper script may have entered another network namespace, such as a container's.
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(self._gateway_socket)
        except OSError:
            return False
        return True

    def patch(self, module: "Any") -> None:
        import functools

        store_class = module.TCPStore
        connect, host, port = store_class.__init__, store_class.host.fget, store_class.port.fget

        @functools.wraps(connect)
        def init(store: "Any", *args: "Any", **kwargs: "Any") -> None:
            if self._applies(dict(zip(PARAMETERS, args), **kwargs)):  # noqa: B905
                local = dict(zip(PARAMETERS, self._gateway))  # noqa: B905
                args = self._gateway[: len(args)] + args[2:]
                kwargs = {name: local.get(name, value) for name, value in kwargs.items()}
            try:
                connect(store, *args, **kwargs)
            except BaseException as error:
                # Leaves this frame out of the traceback.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        def shown_address(store: "Any") -> "tuple[str, int]":
            address = host(store), port(store)
            return self._master if address == self._gateway else address

        # The address first: a store that is redirected must never show it.
        store_class.host = property(lambda store: shown_address(store)[0])
        store_class.port = property(lambda store: shown_address(store)[1])
        store_class.__init__ = init


def start_with_first_group(probe: "Probe", module: "Any") -> None:
    original = vars(module.ProcessGroup)["_register_backend"]

    def register_backend(group: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        module.ProcessGroup._register_backend = original
        probe.start_sampler()
        return group._register_backend(*args, **kwargs)

    module.ProcessGroup._register_backend = register_backend


def install(route: str) -> None:
    """`route` has the launcher's socket, then StoreRedirect's arguments if there are any."""
    from _muster_probe import Probe

    launcher, *gateway = route.split()
    patches: list[Callable[[Any], None]] = [StoreRedirect(*gateway).patch] if gateway else []
    try:
        probe = Probe(launcher)
        patches.append(lambda module: start_with_first_group(probe, module))
    except OSError:  # A wrapper script has entered another network namespace.
        pass
    sys.meta_path.insert(0, TorchWatch(patches))
