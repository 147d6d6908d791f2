import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MUSTER_TEST_BUILD", ROOT / "build"))

# Where the store and the Python extension come from when a test also looks for memory errors.
# ./dev test points it at the AddressSanitizer build.
SANITIZED = Path(os.environ.get("MUSTER_TEST_SANITIZED", BUILD))

# A sanitized launcher takes five times as long to start, and the tests start thousands. So only
# those of the gateway use it, except in ./dev campaign sanitizers.
LAUNCHER = (SANITIZED if "MUSTER_TEST_ALL_SANITIZED" in os.environ else BUILD) / "bin/muster-run"


def program(name):
    """The path of a program that the build made, such as "musterd"."""
    for folder in ("bin", "tests/bin", "examples"):
        if (path := BUILD / folder / name).is_file():
            return str(path)
    raise FileNotFoundError(f"{name} is not in {BUILD}; run ./dev build")
