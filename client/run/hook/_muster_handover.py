"""In a warm worker: keeps each preloaded module from the script until that imports it, and then
hands it over only if a cold import would have met the same conditions."""

import _thread
import os
import sys
from _frozen_importlib import ModuleSpec

from _muster_imports import change_variables, difference
from _muster_preload import root_handlers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from _muster_imports import Journal
    from _muster_preload import Step


def replay(output: "list[bytes]") -> None:
    for stream, data in zip((sys.stdout, sys.stderr), output):  # noqa: B905
        if data:
            stream.write(data.decode(errors="replace"))
            stream.flush()


class Loader:
    """Stands for a hidden module's own loader, also for code that only looks at its spec."""

    def __init__(self, own: object, hand_over: "Callable[[], None]") -> None:
        self._own, self._hand_over = own, hand_over

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._own, name)

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: "Any") -> None:
        self._hand_over()
        real = sys.modules.get(module.__spec__.name, module)
        if real is not module:  # Whoever made the module by hand goes on with that one.
            vars(module).update(getattr(real, "__dict__", {}))


class Handover:
    journal: "Journal"

    def __init__(self, steps: "list[Step]", start_cold: "Callable[[str, str], NoReturn]") -> None:
        self._hidden = list(steps)
        self._start_cold = start_cold
        self._lock = _thread.RLock()
        self._owner = os.getpid()
        self._unknown_package = ""  # The script has imported it, and the standby has not.
        self._handlers: list[object] = []
        self._steps = {name: step for step in steps for name in step.modules}
        for step in reversed(steps):
            for assignment in step.assignments:
                assignment.undo()
            for set_flag, value in step.flags:
                set_flag(not value)
            for name in step.modules:
                sys.modules.pop(name, None)
            for handler in {*step.log_handlers} & {*root_handlers()}:
                root_handlers().remove(handler)

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        step = self._steps.get(name)
        latest = self.journal.latest
        if latest.get("is_explicit") and latest["name"] == name and step is None:
            self._unknown_package = self._unknown_package or name
        if step is None:
            return None
        own = getattr(step.modules[name], "__spec__", None) or ModuleSpec(name, None)
        loader: Any = Loader(own.loader, lambda: self._hand_over(step, name))
        spec = ModuleSpec(name, loader, origin=own.origin)
        spec.submodule_search_locations = own.submodule_search_locations
        spec.has_location = own.has_location
        return spec

    def _hand_over(self, wanted: "Step", name: str) -> None:
        with self._lock:
            while wanted in self._hidden:
                step = self._hidden[0]
                mismatch = self._find_mismatch(step, wanted)
                # A hidden package's exit handler may import too, after the script has ended.
                has_ended = getattr(sys.modules.get("threading"), "_SHUTTING_DOWN", False)
                if mismatch and os.getpid() == self._owner and not has_ended:
                    self._start_cold(step.name, mismatch)
                self._reveal(self._hidden.pop(0))
            sys.modules[name] = wanted.modules[name]
        for finder in sys.meta_path:  # The hook waits for an import to show it PyTorch.
            if type(finder).__module__ == "_muster_hook":
                finder.find_spec("torch", None)

    def _find_mismatch(self, step: "Step", wanted: "Step") -> str:
        now = self.journal.latest
        for name, value in step.reads.items():
            if os.environ.get(name) != value:
                return f"the script gives {name} another value before it imports {step.name}"
        if now.get("is_late"):
            return ""
        if step.is_explicit and (step is not wanted or self._unknown_package):
            return f"the script imports {self._unknown_package or wanted.name} before {step.name}"
        for name in difference(step.changes, self.journal.changes) if step.may_read_any else ():
            return f"the script gives {name} another value before it imports {step.name}"
        if step.log_handlers and {*root_handlers()} - {*self._handlers}:
            return f"the script sets up logging before it imports {step.name}, which does so too"
        if now.get("patch"):
            return f"the script sets {now['patch']} before it imports {step.name}"
        for assignment in step.assignments:
            if assignment.conflicts():
                return f"the script changes {assignment.target} before it imports {step.name}"
        if step.is_explicit and (sys.path != step.path or os.getcwd() != step.folder):
            return f"the script has another sys.path or working folder as it imports {step.name}"
        return ""

    def _reveal(self, step: "Step") -> None:
        sys.modules.update(step.modules)
        for name in step.modules:
            del self._steps[name]
        for assignment in step.assignments:
            assignment.redo()
        for set_flag, value in step.flags:
            set_flag(value)
        change_variables(step.writes)
        root_handlers().extend(step.log_handlers)
        self._handlers += step.log_handlers
        if sys.path == step.path:
            sys.path[:] = step.path_after
        else:
            sys.path += [entry for entry in step.path_after if entry not in step.path]
        if step.random_state is not None:
            sys.modules["random"].setstate(step.random_state)
        replay(step.output)
