"""Tells libmuster where pip has put NVIDIA's libraries, which is on no search path.

The programs' trampoline runs this file alone, so it imports nothing of the package.
"""

import os
import sys

_VARIABLE = "_MUSTER_NVIDIA_PATH"


def publish_folders() -> None:
    """Lists this interpreter's nvidia/ folders, for this process and those that it starts."""
    roots = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    # A process gets one libnccl.so.2, and PyTorch was built for the one that is next to it.
    with_torch = [root for root in roots if os.path.isfile(f"{root}/torch/__init__.py")]
    folders = dict.fromkeys(os.path.join(root, "nvidia") for root in with_torch[:1] + roots)
    found = [folder for folder in folders if os.pathsep not in folder and os.path.isdir(folder)]
    if found:
        os.environ[_VARIABLE] = os.pathsep.join(found)
    elif with_torch:
        os.environ.pop(_VARIABLE, None)  # A launcher's NCCL may not suit this PyTorch.
