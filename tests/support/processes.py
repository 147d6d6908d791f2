import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from support.waiting import PATIENCE, wait_until


class Process(subprocess.Popen):
    """A child in a session of its own. Its output goes to files, so it never blocks on a pipe."""

    def __init__(self, command, log, env=None, **options):
        """`env` adds to the environment; a value of None removes the variable."""
        merged = {**os.environ, **(env or {})}
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            super().__init__(
                [word if isinstance(word, bytes) else str(word) for word in command],
                env={name: str(value) for name, value in merged.items() if value is not None},
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **options},
            )

    @property
    def out_bytes(self):
        return self._out.read_bytes()

    @property
    def out(self):
        """Standard output so far."""
        return self.out_bytes.decode(errors="replace")

    @property
    def err(self):
        """Standard error so far."""
        return self._err.read_bytes().decode(errors="replace")

    def wait_for_output(self, pattern, timeout=PATIENCE):
        """Returns the first match of a regular expression in either stream."""

        def find():
            ended = self.poll() is not None
            match = re.search(pattern, f"{self.out}\n{self.err}", re.MULTILINE)
            assert match or not ended, f"it ended without printing {pattern!r}:\n{self.report()}"
            return match

        return wait_until(find, f"{pattern!r} from {self.args[0]}", timeout)

    def finish(self, code=0, timeout=PATIENCE):
        """Waits for the end and checks the exit code, unless `code` is None. Returns self."""
        self.wait(timeout)
        assert code in (None, self.returncode), f"expected exit code {code}:\n{self.report()}"
        return self

    def report(self):
        command = shlex.join(map(os.fsdecode, self.args))
        return f"$ {command[:500]}\n{self.out[-4000:]}{self.err[-8000:]}[exit: {self.poll()}]"

    def reap(self):
        """Kills the process with all that is left of its session."""
        if self.returncode is not None and Path(f"/proc/{self.pid}").exists():
            return  # The number is somebody else's by now, so the session was empty.
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(int(entry.name)) == self.pid:
                    os.kill(int(entry.name), signal.SIGKILL)
        self.wait()
        if self.stdin:
            with contextlib.suppress(BrokenPipeError):
                self.stdin.close()


class Processes:
    """Starts the processes of one test. None of them outlives it."""

    def __init__(self, folder):
        self._folder = folder
        self.started = []

    def start(self, *command, env=None, **options):
        """Options go to subprocess.Popen."""
        process = Process(command, self._folder / str(len(self.started)), env, **options)
        self.started.append(process)
        return process

    def run(self, *command, code=0, timeout=PATIENCE, **options):
        """Runs a command to its end, as Process.finish() does."""
        return self.start(*command, **options).finish(code, timeout)

    def python(self, source, *arguments, **options):
        """Starts a Python program, which can import muster."""
        command = (sys.executable, "-u", "-c", textwrap.dedent(source), *arguments)
        return self.start(*command, **options)

    def reap(self):
        for process in reversed(self.started):
            process.reap()
