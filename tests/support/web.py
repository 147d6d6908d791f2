"""A client of musterd --http."""

import http.client
import json
import re
import socket
from urllib.parse import urlsplit

from support.waiting import PATIENCE


class Site:
    """The HTTP side of a Store that has one. `tls` is an ssl.SSLContext."""

    def __init__(self, store, token=None, tls=None):
        self.url = next(addr for addr in store.addrs if addr.startswith("http"))
        self.address = urlsplit(self.url).hostname, urlsplit(self.url).port
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = tls

    def connect(self):
        """A bare socket, for what no client library would send."""
        connection = socket.create_connection(self.address, timeout=PATIENCE)
        if self._tls:
            return self._tls.wrap_socket(connection, server_hostname=self.address[0])
        return connection

    def get(self, path, status=200, method="GET", **headers):
        """The response, with its body in `text`. Its status is checked, unless that is None."""
        connection = http.client.HTTPConnection(*self.address)
        with self.connect() as connection.sock:
            connection.request(method, path, headers={**self._headers, **headers})
            response = connection.getresponse()
            response.text = response.read().decode()
        assert status in (None, response.status), f"{response.status}: {response.text}"
        return response

    def json(self, path):
        return json.loads(self.get(path).text)

    def refusal(self, path, status, **options):
        return json.loads(self.get(path, status, **options).text)["error"]["message"]

    def metrics(self):
        """Values by series, such as 'muster_jobs{state="idle"}'."""
        samples = re.findall(r"^([^#].*) (\S+)$", self.get("/metrics").text, re.MULTILINE)
        assert len(dict(samples)) == len(samples), "a series is there twice"
        return {series: float(value) for series, value in samples}
