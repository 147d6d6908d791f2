"""The worker hook. It sends PyTorch's connections for MASTER_ADDR to this node's own gateway.

Every gateway serves the same keys, so this only spares the first node a connection for each rank.
The hook never imports PyTorch, and leaves alone whatever it does not recognise. It runs on Python
3.8. At start-up it imports nothing new, since the script may have modules of the same names.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOOPBACK = "127.0.0.1"
PARAMETERS = "host_name", "port", "world_size", "is_master"  # The first of TCPStore's.


class StoreRedirect:
    """An import finder that finds nothing, so it is in no traceback. It waits for TCPStore."""

    def __init__(self, route: str) -> None:
        """`route` has the launcher's own values, which a wrapper script may have changed since."""
        host, port, gateway_socket, gateway_port = route.split()
        self._master = host, int(port)
        self._gateway = LOOPBACK, int(gateway_port)
        self._gateway_socket = gateway_socket.replace("unix:@", "\0", 1)
        self._done = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self._done:
            return
        store_class = getattr(sys.modules.get("torch._C._distributed_c10d"), "TCPStore", None)
        if store_class is not None:
            self._done = True
            try:  # noqa: SIM105
                self._patch(store_class)
            except (AttributeError, TypeError):
                pass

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

    def _patch(self, store_class: "Any") -> None:
        import functools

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


def install(route: str) -> None:
    sys.meta_path.insert(0, StoreRedirect(route))
