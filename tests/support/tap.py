import contextlib
import select
import socket
import threading


class Tap:
    """Carries one connection to the store, and keeps what went towards it."""

    def __init__(self, store):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._store = store
        self.addr = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sent = b""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._carry, args=(near,), daemon=True).start()

    def _carry(self, near):
        far = socket.create_connection(("127.0.0.1", self._store.port))
        with near, far, contextlib.suppress(OSError):
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                self._sent += data if ready is near else b""
                (far if ready is near else near).sendall(data)

    def count(self, word):
        return self._sent.count(word.encode())

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
