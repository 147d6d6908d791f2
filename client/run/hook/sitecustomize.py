"""Python imports this as it starts, because muster-run has put its folder on PYTHONPATH.

It installs the hook, undoes what brought it here, and makes way for the user's own sitecustomize.
Any Python may read it, so it uses no syntax that Python 2 lacks.
"""

import os
import sys

_folder = os.path.dirname(__file__)
_route = os.environ.pop("MUSTER_HOOK", None)
_journal = os.environ.pop("MUSTER_WARM", None)
_setting = os.environ.pop("MUSTER_STANDBY", None)
if _setting is not None:
    try:
        _startup = set(sys.modules)
        import _muster_hook
        from _muster_standby import Standby

        _standby = Standby(_setting, _journal or "", _startup)
    except BaseException:
        os._exit(1)  # Python would go on to run the script.
elif _route is not None and sys.version_info >= (3, 8):
    import _muster_hook

    _muster_hook.install(_route)

_entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
# With a slash at its end, the folder stands where PYTHONPATH was empty. A wrapper script that has
# added to that would have left an empty entry, which means the working folder.
if _folder + "/" in _entries and len(_entries) > 1:
    _entries[_entries.index(_folder + "/")] = ""
    sys.path[sys.path.index(_folder)] = os.getcwd()
    sys.path[:] = sorted(set(sys.path), key=sys.path.index)
_entries = [entry for entry in _entries if entry.rstrip("/") != _folder]
if _entries:
    os.environ["PYTHONPATH"] = os.pathsep.join(_entries)
sys.path[:] = [path for path in sys.path if path != _folder]
sys.path_importer_cache.pop(_folder, None)

# If there is no other, the ImportError is the one that Python's start-up expects and ignores.
_keep_alive = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing holds.
try:
    __import__("sitecustomize")
finally:
    if _setting is not None:
        try:
            _standby.serve()
        except BaseException:
            _standby.fail()
    elif _journal is not None and "_muster_hook" in sys.modules:
        from _muster_imports import Journal

        Journal(_journal).install()
