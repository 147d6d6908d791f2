"""Runs a standby's imports, and records what each reads and does, and if a fork can inherit it."""

import os
import sys
import tempfile
import time
import weakref
from operator import is_

from _muster_imports import (
    GPU_DEVICES,
    STANDARD_LIBRARY,
    change_variables,
    difference,
    is_installed,
    is_users,
    open_files,
    places_of,
    variables,
)
from _muster_seeds import Seeds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NoReturn

PER_GENERATION = (
    "INFINI_RUN_ID",
    "MASTER_PORT",
    "MUSTER_ADDR",
    "TORCHELASTIC_ERROR_FILE",
    "TORCHELASTIC_RESTART_COUNT",
)
STATELESS_FILES = "/dev/null", "/dev/urandom", "/dev/random"
FORK_SAFE_THREADS = ("jemalloc_bg_thd",)
REST_PER_CONTENDED_SECOND = 9
IMPORT_SYSTEM = "path", "meta_path", "path_hooks", "path_importer_cache", "modules"  # In sys.
CACHES = "torch.ops", "torch.classes"  # A second copy of an entry would not equal the first.
CUDNN_FLAGS = "benchmark", "deterministic", "enabled"  # They only look like attributes.
ABSENT = object()


def stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def text_of(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def shared_memory() -> "set[str]":
    return {line for line in text_of("/proc/self/maps").splitlines() if " rw-s " in line}


def take_output() -> "list[bytes]":
    """Empties the files that stand in for standard output and error."""
    for stream in sys.stdout, sys.stderr:
        stream.flush()
    output = [os.pread(fd, os.fstat(fd).st_size, 0) for fd in (1, 2)]
    for fd in 1, 2:
        os.ftruncate(fd, 0)
        os.lseek(fd, 0, os.SEEK_SET)
    return output


def root_handlers() -> "list[object]":
    logging = sys.modules.get("logging")
    return logging.root.handlers if logging else []


def scope_of(module: object) -> "dict[str, Any]":
    try:  # Lazy modules would import more for getattr().
        scope = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return scope if isinstance(scope, dict) else {}


class Pace:
    """Rests whenever others want this CPU. Without privileges there is no way back from
    SCHED_IDLE or a higher nice value, so the workers would inherit those."""

    def __init__(self) -> None:
        self._times = self._read()

    @staticmethod
    def _read() -> "list[int]":
        """Nanoseconds on a CPU, and in its queue."""
        return [int(word) for word in text_of("/proc/self/schedstat").split()[:2]] or [0, 0]

    def give_way(self) -> None:
        times = self._read()
        contended = min(times[0] - self._times[0], times[1] - self._times[1])
        if contended > 0:
            time.sleep(contended * REST_PER_CONTENDED_SECOND / 1e9)
            times = self._read()
        self._times = times


class Reads:
    """Notes which variables are read through os.environ while it is entered."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.has_scanned = False
        self._scanner: Any = None
        self._source = ""

    @staticmethod
    def _reader() -> "Any":
        frame: Any = sys._getframe(2)
        while frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
            frame = frame.f_back
        return frame

    def __enter__(self) -> None:
        kind: Any = type(os.environ)
        self._originals = get, iterate = kind.__getitem__, kind.__iter__

        def note_read(environ: "Any", key: "Any") -> "Any":
            # Code that goes through all variables, as for a prefix, wants only some of them.
            if self._reader() is not self._scanner or os.fsdecode(key) in self._source:
                self.names.add(os.fsdecode(key))
            return get(environ, key)

        def note_scan(environ: "Any") -> "Any":
            self._scanner, self.has_scanned = self._reader(), True
            self._source = text_of(self._scanner.f_code.co_filename)
            return iterate(environ)

        kind.__getitem__, kind.__iter__ = note_read, note_scan

    def __exit__(self, *error: object) -> None:
        kind: Any = type(os.environ)
        kind.__getitem__, kind.__iter__ = self._originals
        self._scanner = None


class Assignment:
    """What an import has done to an attribute of a module that was there before it."""

    def __init__(self, target: str, scope: "dict[str, Any]", name: str, old: object) -> None:
        self.target = target
        self._scope, self._name = scope, name
        self._old, self._new = old, scope.get(name, ABSENT)
        self._old_members = old.copy() if type(old) is set and type(self._new) is set else None

    def _put(self, value: object) -> None:
        if value is ABSENT:
            self._scope.pop(self._name, None)
        else:
            self._scope[self._name] = value

    def undo(self) -> None:
        self._put(self._old)

    def _is_made_on_first_use(self) -> bool:
        return self._old is None or self._old is ABSENT

    def conflicts(self) -> bool:
        """Whether redo() would lose a value that the script has caused since undo()."""
        now = self._scope.get(self._name, ABSENT)
        can_merge = self._old_members is not None and type(now) is set
        return not (
            now is self._old or now is self._new or can_merge or self._is_made_on_first_use()
        )

    def redo(self) -> None:
        now = self._scope.get(self._name, ABSENT)
        # Both may add to a set, as to PyTorch's safe globals.
        if self._old_members is not None and type(now) is set:
            self._new -= self._old_members - now
            self._new |= now - self._old_members
        if now is self._old or not self._is_made_on_first_use():
            self._put(self._new)


class Snapshot:
    """The attributes of all modules, and cuDNN's flags, before an import."""

    def __init__(self) -> None:
        scopes = {name: scope_of(module) for name, module in list(sys.modules.items())}
        self._scopes = [(name, scope, scope.copy()) for name, scope in scopes.items()]
        self._native = scopes.get("torch._C", {})
        self._flags = self._read_flags()

    def _read_flags(self) -> "dict[str, bool]":
        getters = {flag: self._native.get("_get_cudnn_" + flag) for flag in CUDNN_FLAGS}
        return {flag: get() for flag, get in getters.items() if get}

    def changed_flags(self) -> "list[tuple[Callable[[bool], None], bool]]":
        """The setter and the new value of each."""
        changed = self._read_flags().items() - self._flags.items()
        return [(self._native["_set_cudnn_" + flag], value) for flag, value in changed]

    def assignments(self, hidden: "dict[str, Any]") -> "Iterator[Assignment]":
        """`hidden` has the new modules that a worker will not see at first."""
        for module, scope, old in self._scopes:
            if old.keys() == scope.keys() and all(map(is_, old.values(), scope.values())):
                continue
            for name in {*old, *scope}:
                value, child = scope.get(name, ABSENT), f"{module}.{name}"
                stays = value is sys.modules.get(child, self) and child not in hidden
                stays |= module in CACHES or (module == "sys" and name in IMPORT_SYSTEM)
                if value is not old.get(name, ABSENT) and not stays:
                    yield Assignment(child, scope, name, old.get(name, ABSENT))


class TemporaryFolders:
    """A TemporaryDirectory that is made while this is entered lasts as long as the launcher."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._made: list[Any] = []
        self.has_foreign_folders = False  # They are outside scratch, so nobody would remove them.

    def __enter__(self) -> None:
        kind: Any = tempfile.TemporaryDirectory
        self._original = create = kind.__init__

        def create_in_scratch(
            folder: "Any",
            suffix: "Any" = None,
            prefix: "Any" = None,
            dir: "Any" = None,
            *more: "Any",
            **options: "Any",
        ) -> None:
            if dir is None:
                is_bytes = bytes in (type(suffix), type(prefix))
                dir = os.fsencode(self._scratch) if is_bytes else self._scratch
            create(folder, suffix, prefix, dir, *more, **options)
            self._made.append(weakref.ref(folder))

        kind.__init__ = create_in_scratch

    def __exit__(self, *error: object) -> None:
        kind: Any = tempfile.TemporaryDirectory
        kind.__init__ = self._original
        for folder in filter(None, (reference() for reference in self._made)):
            if os.fsdecode(folder.name).startswith(self._scratch + "/"):
                folder._finalizer.detach()
                folder._rmtree = lambda *_, **__: None  # For a cleanup() that atexit calls.
            elif folder._finalizer.alive:
                self.has_foreign_folders = True
                folder.cleanup()


class Step:
    """An import that the standby has done, as the script is expected to."""

    def __init__(self, record: "dict[str, Any]") -> None:
        self.name: str = record["name"]
        self.is_explicit: bool = record["is_explicit"]
        self.changes: dict[str, str | None] = record["changes"]
        self.folder: str = record["folder"]
        self.path = list(sys.path)
        # What it depends on.
        self.reads: dict[str, str | None] = {}
        self.may_read_any = False
        # What it does.
        self.modules: dict[str, Any] = {}
        self.assignments: list[Assignment] = []
        self.flags: list[tuple[Callable[[bool], None], bool]] = []
        self.writes: dict[str, str | None] = {}
        self.path_after = self.path
        self.output = [b"", b""]
        self.random_state: Any = None
        self.log_handlers: list[object] = []  # Of the root logger.


class Preload:
    """While it imports it is also a finder, which keeps the user's code out."""

    def __init__(
        self, startup: "set[str]", scratch: str, give_up: "Callable[[str, str], NoReturn]"
    ) -> None:
        """`startup` has the modules that any worker starts with. `scratch` is the launcher's."""
        self.steps: list[Step] = []
        self.seeds = Seeds()
        self.startup_output = take_output()
        self._give_up = give_up
        self._startup = startup
        self._scratch = scratch
        self._sought = {name.partition(".")[0] for name in sys.modules}
        self._stamps = {sys.executable: stamp(sys.executable)}
        self._folders: dict[str, set[str]] = {}
        self._pace = Pace()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self._pace.give_way()
        if path is not None:
            return
        self._sought.add(name)
        specs = (
            finder.find_spec(name, None)
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]
            if hasattr(finder, "find_spec")
        )
        spec = next(filter(None, specs), None)
        # A bare folder has no code, and a package may import what it has just generated.
        if spec is not None and spec.has_location and self._is_users(places_of(spec)[0]):
            self._give_up(self._name, f"it needs {name}, which is not an installed package")

    def _is_users(self, path: str) -> bool:
        return is_users(path) and os.path.exists(path) and os.stat(path).st_ctime < self._began

    def load(self, record: "dict[str, Any]") -> None:
        earlier = self.steps[-1].changes if self.steps else {}
        change_variables(dict(record["changes"].items() - earlier.items()))
        os.chdir(record["folder"])
        sys.path[:] = record["path"] or sys.path
        step = Step(record)
        self._name, self._began = step.name, time.time()
        self._watch_folders()
        files, modules, before, reads = open_files(), set(sys.modules), variables(), Reads()
        handlers, shared = list(root_handlers()), shared_memory()
        snapshot, folders = Snapshot(), TemporaryFolders(self._scratch)
        sys.meta_path.insert(0, self)
        try:
            with reads, self.seeds, folders:
                __import__(step.name)
        except BaseException as error:
            self._give_up(step.name, f"its import fails with {type(error).__name__}: {error}")
        sys.meta_path.remove(self)

        step.reads = {name: before.get(name) for name in reads.names}
        step.may_read_any = reads.has_scanned
        step.writes = difference(before, variables())
        step.path_after = list(sys.path)
        step.output = take_output()
        step.random_state = self.seeds.chosen_state()
        step.log_handlers = [each for each in root_handlers() if each not in handlers]
        for name in [name for name in sys.modules if name not in modules]:
            self._adopt(step, name)
        step.assignments = list(snapshot.assignments(step.modules))
        step.flags = snapshot.changed_flags()
        if folders.has_foreign_folders:
            self._give_up(step.name, "its import leaves a temporary folder in a place of its own")
        if reads.has_scanned and self._keeps_environment(step):
            self._give_up(step.name, "its import keeps a copy of os.environ")
        for hazard in self._hazards(step, record, files, shared):
            self._give_up(step.name, hazard)
        self.steps.append(step)

    def _adopt(self, step: Step, name: str) -> None:
        def file_of(name: str) -> str:
            return str(scope_of(sys.modules.get(name)).get("__file__") or "")

        file, package = file_of(name), name.partition(".")[0]
        if is_installed(file):
            self._stamps[file] = stamp(file)
            step.may_read_any |= file.endswith(".so")
            if os.path.islink(file) and self._is_users(file):
                self._give_up(step.name, f"it needs {name}, which is not an installed package")
        elif os.path.isabs(file) and self._is_users(file) and package not in self._startup:
            self._give_up(step.name, f"it needs {name}, which is not an installed package")
        is_namespace = not file_of(package) and hasattr(sys.modules.get(package), "__path__")
        if is_installed(file_of(package)) or is_namespace:
            step.modules[name] = sys.modules[name]

    def _hazards(
        self, step: Step, record: "dict[str, Any]", files: "dict[int, str]", shared: "set[str]"
    ) -> "Iterator[str]":
        opened = [name for _, name in open_files().items() - files.items()]
        if any(name.startswith(GPU_DEVICES) for name in opened):
            yield "its import opens a GPU"
        for name in opened:
            if name not in STATELESS_FILES:
                yield f"its import leaves {name.partition(':[')[0]} open, which forks would share"
        for name in sorted(step.reads):
            if name in PER_GENERATION:
                yield f"its import reads {name}, which a restart changes"
            # A worker that has met its peers could not start over if the value were another.
            if record["is_late"] and name in step.changes:
                yield f"its import comes late and reads {name}, which the script sets"
        if self._has_threads():
            yield "its import starts a thread, which a fork would lose"
        if shared_memory() - shared:
            yield "its import leaves a lock or memory that forks would share"

    @staticmethod
    def _keeps_environment(step: Step) -> bool:
        values = (value for module in step.modules.values() for value in scope_of(module).values())
        return any(type(each) is dict and "TORCHELASTIC_RESTART_COUNT" in each for each in values)

    @staticmethod
    def _has_threads() -> bool:
        def count() -> int:
            names = (text_of(f"/proc/self/task/{id}/comm") for id in os.listdir("/proc/self/task"))
            return sum(name.strip() not in FORK_SAFE_THREADS for name in names)

        if count() > 1:  # OpenBLAS ends its own for a fork, and starts them again on demand.
            if (child := os.fork()) == 0:
                os._exit(0)
            os.waitpid(child, 0)
            take_output()  # Python's warning.
        return count() > 1

    def _watch_folders(self) -> None:
        # An import that adds a folder may well generate modules there.
        added = {entry for step in self.steps for entry in {*step.path_after} - {*step.path}}
        for entry in sys.path:
            folder = os.path.abspath(entry)
            if is_installed(folder + "/"):
                self._folders.setdefault(folder, set(self._entries(folder)))
            elif entry not in added and not (folder + "/").startswith(STANDARD_LIBRARY):
                self._folders.setdefault(folder, set())

    @staticmethod
    def _entries(folder: str) -> "list[str]":
        try:
            return [entry for entry in os.listdir(folder) if entry != "__pycache__"]
        except OSError:
            return []

    def change_on_disk(self) -> str:
        """What a cold start would find different, if anything."""
        for folder, known in self._folders.items():
            for entry in set(self._entries(folder)) ^ known:
                name, _, suffix = entry.partition(".")
                path = os.path.join(folder, entry)
                if known:
                    return f"{path} has been installed or removed"
                if name in self._sought and name not in self._startup:
                    is_package = not suffix and os.path.exists(path + "/__init__.py")
                    if is_package or suffix.endswith(("py", "so")):
                        return f"{path} stands in the way of a preloaded module"
        for path, known_stamp in self._stamps.items():
            if stamp(path) != known_stamp:
                return f"{path} has changed"
        return ""
