"""Tells libmuster where pip has put NVIDIA's libraries and AMD's, which is on no search path.

The programs' trampoline runs this file alone, so it imports nothing of the package.
"""

import os
import sys


def _publish(variable: str, paths: list[str], has_torch: bool) -> None:
    if paths:
        os.environ[variable] = os.pathsep.join(paths)
    elif has_torch:
        os.environ.pop(variable, None)  # A launcher's library may not suit this PyTorch.


def _hip_in(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    return [f"{folder}/{name}" for name in names if name.startswith("libamdhip64.so")]


def publish_folders() -> None:
    """Names this interpreter's nvidia/ folders and HIP, for this process and those it starts."""
    roots = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    # A process gets one libnccl.so.2, and PyTorch was built for the one that is next to it.
    with_torch = [root for root in roots if os.path.isfile(f"{root}/torch/__init__.py")]
    folders = dict.fromkeys(os.path.join(root, "nvidia") for root in with_torch[:1] + roots)
    found = [folder for folder in folders if os.pathsep not in folder and os.path.isdir(folder)]
    _publish("_MUSTER_NVIDIA_PATH", found, bool(with_torch))
    places = [f"{root}/torch/lib" for root in with_torch[:1]]
    places += [f"{root}/_rocm_sdk_core/lib" for root in with_torch[:1] + roots]
    hip = [file for folder in places for file in _hip_in(folder)]
    _publish("_MUSTER_HIP_LIBRARY", hip[:1], bool(with_torch))
