#!python
"""Becomes the program of this name that came with the muster package."""

import os
import signal
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from types import ModuleType

# Importing the package would only cost time.
spec = PathFinder.find_spec("muster")
if spec is None or spec.origin is None:
    sys.exit(f"{sys.executable} finds no muster package; install muster-rendezvous again")
name = os.path.basename(os.path.realpath(__file__))
package = os.path.dirname(spec.origin)

# For `storectl doctor`, and for workers that are not written in Python.
nvidia = ModuleType("_nvidia")
SourceFileLoader("_nvidia", os.path.join(package, "_nvidia.py")).exec_module(nvidia)
nvidia.publish_folders()

# As under torchrun, workers get the interpreter that the launcher was installed for.
if name == "muster-run" and not os.environ.get("PYTHON_EXEC"):
    os.environ["PYTHON_EXEC"] = sys.executable
# Python ignores these, and a program would inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.execv(os.path.join(package, "bin", name), [name, *sys.argv[1:]])
