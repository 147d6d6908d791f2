"""Finds where the user's code assigns to another module, which a later import might then see.

It reads their source. Comparing every module's attributes would cost more than a warm start does.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These are checked by themselves, or read only when used.
HARMLESS = "sys.path", "sys.excepthook", "torch.backends."


def target_of(line: str) -> str:
    """What `a.b = c`, `a.b[c] = d` or `setattr(a, ...)` changes."""
    line = line.strip()
    if line.startswith("setattr("):
        target = line[len("setattr(") :].partition(",")[0] + ".__dict__"
    else:
        target, equals, rest = line.partition("=")
        target = target.partition("[")[0].rstrip("+-*|& ") if equals and rest[:1] != "=" else ""
    words = target.split(".")
    is_attribute = len(words) > 1 and all(word.isidentifier() for word in words)
    return target if is_attribute and words[-1] != "environ" else ""


def assignments_in(path: str) -> "list[tuple[int, str]]":
    if path.endswith(".so"):  # An extension that was built in place may have gigabytes.
        return []
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            targets = list(enumerate(map(target_of, file), 1))
    except OSError:
        return []
    return [(line, each) for line, each in targets if each and not each.startswith(HARMLESS)]


class Patches:
    def __init__(self) -> None:
        self._assignments: dict[str, list[tuple[int, str]] | None] = {"__main__": None}

    def watch(self, name: str) -> None:
        """Treats the module as the user's, if it comes to have a file."""
        self._assignments.setdefault(name, None)

    def find(self) -> str:
        """The target of an assignment that may have run by now, if there is one."""
        reached = {}
        frame: Any = sys._getframe()
        while frame is not None:
            if frame.f_code.co_name == "<module>":
                reached[frame.f_globals.get("__name__")] = frame.f_lineno
            frame = frame.f_back
        for name in list(self._assignments):
            scope = getattr(sys.modules.get(name), "__dict__", {})
            if self._assignments[name] is None and self._is_source(scope.get("__file__")):
                self._assignments[name] = assignments_in(scope["__file__"])
            for line, target in self._assignments[name] or ():
                if line <= reached.get(name, line) and self._is_foreign(target, scope):
                    return target
        return ""

    @staticmethod
    def _is_source(path: object) -> bool:
        library = sys.base_prefix + "/lib/python"  # Frozen modules name a file there.
        return isinstance(path, str) and not path.startswith(library)

    def _is_foreign(self, target: str, scope: "dict[str, Any]") -> bool:
        name = target.partition(".")[0]
        root = scope.get(name, sys.modules.get(name))
        if isinstance(root, type):
            return root.__module__ not in self._assignments
        return isinstance(root, type(sys)) and not (
            root.__name__ in self._assignments and self._is_source(vars(root).get("__file__"))
        )
