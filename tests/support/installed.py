"""What ./dev has installed for the tests."""

import os
import shutil
from pathlib import Path

import pytest

from support.paths import ROOT

DEPS = Path(os.environ.get("MUSTER_DEPS") or Path.home() / ".cache/muster")


def installed(name):
    """A folder of $MUSTER_DEPS. Without it, the test skips."""
    if not (DEPS / name / ".ready").exists():
        pytest.skip(f"{DEPS / name} is missing; docs/development.md says what installs it")
    return DEPS / name


def wheel_for(arch):
    """The newest that ./dev package has made."""
    return max(ROOT.glob(f"dist/*_{arch}.whl"), key=lambda path: path.stat().st_mtime)


def need_sandboxes():
    if os.geteuid() != 0 or not shutil.which("bwrap"):
        pytest.skip("sandboxes need bubblewrap and root")
