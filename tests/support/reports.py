"""Reads what workers append to one file, a JSON object to a line."""

import json
from types import SimpleNamespace


class Reports:
    def __init__(self, path):
        path.touch()
        self._path, self._offset = path, 0

    def read(self):
        """Those that have come since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole + newline)
        return [SimpleNamespace(**json.loads(line)) for line in whole.splitlines()]
