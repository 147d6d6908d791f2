from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


def program(name):
    """The path of a program that the build made, such as "musterd"."""
    for folder in ("bin", "tests/bin", "examples"):
        if (path := BUILD / folder / name).is_file():
            return str(path)
    raise FileNotFoundError(f"{name} is not in {BUILD}; run ./dev build")
