"""With --warm: writes down which installed packages a worker imports, for its standby to follow.

An import that starts outside any installed package's own import is a step. The journal has a
record for each, with what the script had changed by then, and ends where no standby could follow.
"""

import _thread
import _weakref
import marshal
import os
import sys
from _frozen_importlib import _module_locks  # type: ignore[attr-defined]
from _frozen_importlib_external import PathFinder

from _muster_patches import Patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Changes = dict[str, "str | None"]  # Of variables. None unsets one.

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
GPU_DEVICES = "/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel/"


def is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def is_users(path: str) -> bool:
    """Editable installs count as the user's: their files lie elsewhere, or link to elsewhere."""
    if is_installed(path):
        return not is_installed(os.path.realpath(path) + "/")
    return not path.startswith(STANDARD_LIBRARY)


def places_of(spec: "Any") -> "list[str]":
    return [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())


def open_files() -> "dict[int, str]":
    files = {}
    try:
        fds = os.listdir("/proc/self/fd")
    except OSError:  # No descriptor is left.
        fds = []
    for fd in fds:
        try:  # noqa: SIM105
            files[int(fd)] = os.readlink("/proc/self/fd/" + fd)
        except OSError:
            pass
    return files


def count_open(*kinds: str) -> int:
    return sum(name.startswith(kinds) for name in open_files().values())


def variables() -> "dict[str, str]":
    """Copies the environment without os.environ's methods, which a standby watches."""
    data = os.environ._data  # type: ignore[attr-defined]
    return {os.fsdecode(name): os.fsdecode(value) for name, value in data.items()}


def difference(old: "Any", new: "Any") -> "Changes":
    return {name: new.get(name) for name in {*old, *new} if old.get(name) != new.get(name)}


def change_variables(changes: "Changes") -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def read_journal(path: str) -> "list[dict[str, Any]]":
    """The first record has the worker's attempt. The last may say why the journal ends."""
    records = []
    try:
        with open(path, "rb") as file:
            while True:
                records.append(marshal.load(file))
    except (OSError, EOFError, ValueError):
        return records


class Journal:
    """An import finder that finds nothing, so it is in none of the script's tracebacks."""

    def __init__(self, setting: str) -> None:
        attempt, self.path = setting.split(" ", 1)
        self.changes: Changes = {}  # By the script, as opposed to its packages.
        self.latest: dict[str, Any] = {}  # The step that is under way, or else the last.
        self._owner = os.getpid(), _thread.get_ident()
        self._patches = Patches()
        self._sockets = count_open("socket:")
        self._is_over = False
        self._lock: object = None
        self._note_state()
        self._write({"attempt": int(attempt)}, "wb")

    def find_spec(self, name: str, path: "Any" = None, target: object = None) -> None:
        if self._lock is None and name in _module_locks and not name.startswith("_muster_"):
            try:  # noqa: SIM105
                self._consider(name, path)
            except OSError:  # The working folder is gone.
                pass

    def _consider(self, name: str, path: "Any") -> None:
        if self._owner != (os.getpid(), _thread.get_ident()):
            return
        spec = PathFinder.find_spec(name, path)
        places = places_of(spec) if spec is not None else []
        if not places or any(map(is_users, places)):
            self._patches.watch(name)
        elif is_installed(places[0]):
            self._begin(name)

    def _begin(self, name: str) -> None:
        importer = sys._getframe(3)
        while importer.f_back is not None and "importlib" in importer.f_code.co_filename:
            importer = importer.f_back
        self.changes.update(difference(self._variables, variables()))
        self.latest = {
            "name": name,
            # Otherwise it is a part that loads on first use, which may come in any order.
            "is_explicit": "." not in name and not is_installed(importer.f_code.co_filename),
            "is_late": count_open("socket:") > self._sockets,
            "changes": dict(self.changes),
            "path": [str(entry) for entry in sys.path] if sys.path != self._path else None,
            "folder": os.getcwd(),
            "patch": "sys.meta_path" if sys.meta_path != self._finders else self._patches.find(),
        }
        self._devices = count_open(*GPU_DEVICES)
        packages = name, importer.f_globals.get("__name__", "")
        self._is_torchs = any(f"{each}.".startswith("torch.") for each in packages)
        # Python drops a module's lock as its import ends. Wrapping the loader would add a frame.
        self._lock = _weakref.ref(_module_locks[name](), self._end)

    def _end(self, lock: object) -> None:
        self._lock = None
        self._note_state()
        step = self.latest
        if step["patch"]:
            step["obstacle"] = f"the script sets {step['patch']} first"
        elif step["is_late"] and step["is_explicit"]:
            step["obstacle"] = "the script imports it only after it has opened a socket"
        elif count_open(*GPU_DEVICES) > self._devices:
            step["obstacle"] = "its import opens a GPU"
        elif self._devices > 0 and not self._is_torchs:
            # Its use of the GPU would not show. PyTorch's own imports are known to make none.
            step["obstacle"] = "the script imports it only after it has opened a GPU"
        elif step["name"] not in sys.modules:
            step["obstacle"] = "its import fails"
        if not self._is_over:
            self._write(step, "ab")
        self._is_over |= "obstacle" in step

    def _note_state(self) -> None:
        self._variables = variables()
        self._path, self._finders = list(sys.path), list(sys.meta_path)

    def install(self, *finders: "Any") -> None:
        sys.meta_path[:0] = self, *finders
        self._note_state()

    def _write(self, record: "dict[str, Any]", mode: str) -> None:
        try:
            with open(self.path, mode) as file:
                file.write(marshal.dumps(record))
        except OSError:
            self._is_over = True
