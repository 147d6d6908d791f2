"""Controls for the stand-ins in tests/standins. Give `env` to a process that is not sanitized."""

import os

from support.paths import BUILD


def _replace(path, text):
    """A reader sees the old text or the new, never half of one."""
    draft = path.with_suffix(".new")
    draft.write_text(text)
    draft.replace(path)


class Resolver:
    """No name resolves until answer() is called, and then all do."""

    def __init__(self, folder):
        self._answer, self._log = folder / "answer", folder / "lookups"
        self._log.touch()
        self.env = {
            "LD_PRELOAD": BUILD / "tests/lib/libstandin_resolver.so",
            "STANDIN_ANSWER": self._answer,
            "STANDIN_LOOKUPS": self._log,
        }

    def answer(self, address):
        _replace(self._answer, address)

    @property
    def lookups(self):
        """The names asked for so far."""
        return self._log.read_text().splitlines()


class WallClock:
    def __init__(self, path, offset):
        self._path = path
        self.set(offset)
        self.env = {
            "LD_PRELOAD": BUILD / "tests/lib/libstandin_wall_clock.so",
            "STANDIN_CLOCK_OFFSET": path,
        }

    def set(self, offset):
        """Steps to so many seconds off the true time."""
        _replace(self._path, str(offset))


class StoppedClock:
    """The monotonic clock moves only when it is told to."""

    def __init__(self, path):
        self._path = path
        path.touch()
        self.env = {
            "LD_PRELOAD": BUILD / "tests/lib/libstandin_stopped_clock.so",
            "STANDIN_CLOCK": path,
        }

    def advance(self, ms):
        os.truncate(self._path, self._path.stat().st_size + ms)


class Disk:
    """Syncs work as usual until they are told to stall or fail. It suits sanitized programs too."""

    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()
        self.env = {
            "LD_PRELOAD": BUILD / "tests/lib/libstandin_disk.so",
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "STANDIN_DISK": folder,
        }

    def stall(self):
        (self._folder / "stalled").unlink(missing_ok=True)
        (self._folder / "stall").touch()

    def is_holding_a_sync(self):
        return (self._folder / "stalled").exists()

    def resume(self):
        (self._folder / "stall").unlink()

    def fail_once(self):
        (self._folder / "fail").touch()

    def has_failed(self):
        return not (self._folder / "fail").exists()


class FileServer:
    """Launchers in `folder` hang on paths that hold `part`, until resume()."""

    def __init__(self, folder, part):
        self._folder = folder
        self.env = {
            "LD_PRELOAD": BUILD / "tests/lib/libstandin_file_server.so",
            "STANDIN_PATHS": part,
        }

    def is_holding_a_call(self):
        return (self._folder / "stalled").exists()

    def resume(self):
        (self._folder / "resume").touch()
