#!python
"""Becomes the program of this name that came with the muster package."""

import os
import signal
import sys
from importlib.machinery import PathFinder

# Importing the package would only cost time.
spec = PathFinder.find_spec("muster")
if spec is None or spec.origin is None:
    sys.exit(f"{sys.executable} finds no muster package; install muster-rendezvous again")
name = os.path.basename(os.path.realpath(__file__))

# As under torchrun, workers get the interpreter that the launcher was installed for.
if name == "muster-run" and not os.environ.get("PYTHON_EXEC"):
    os.environ["PYTHON_EXEC"] = sys.executable
# Python ignores these, and a program would inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(spec.origin), "bin", name), [name, *sys.argv[1:]])
