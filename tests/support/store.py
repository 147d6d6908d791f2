import json
import re
import signal
import subprocess

from support.paths import SANITIZED, program
from support.waiting import PATIENCE, wait_until

LISTENING = re.compile(r"listening on (.+)$", re.MULTILINE)
LISTENERS = "--listen", "--listen-fd", "--torch-listen", "--http"
JOURNALS = "--data-dir", "--etcd"


class Store:
    """A real musterd. `addrs` has what each listener bound, in the order of its log."""

    def __init__(self, processes, *flags, listen=("127.0.0.1:0",), musterd=None, via=(), **options):
        """`via` are the words that run a command on its host. Options go to Processes.start()."""
        self._processes = processes
        musterd = musterd or SANITIZED / "bin/musterd"
        flags = [*(word for addr in listen for word in ("--listen", addr)), *map(str, flags)]
        if not any(word.partition("=")[0] in JOURNALS for word in flags):
            flags.append("--in-memory")
        listeners = sum(word in LISTENERS for word in flags)
        self.process = processes.start(*via, musterd, *flags, **options)
        self.process.wait_for_output(rf"(?s)(listening on [^\n]+\n.*?){{{listeners}}}")
        self.addrs = LISTENING.findall(self.process.err)
        self.addr = self.addrs[0]

    @property
    def port(self):
        return int(self.addr.rpartition(":")[2])

    @property
    def log(self):
        return self.process.err

    def ctl(self, *arguments, **options):
        """Runs storectl against this store, as Processes.run() does."""
        return self._processes.run(program("storectl"), "--addr", self.addr, *arguments, **options)

    def status(self):
        """What `storectl status --json` prints."""
        command = [program("storectl"), "--addr", self.addr, "status", "--json"]
        return json.loads(subprocess.check_output(command, env={}, timeout=PATIENCE))

    def job(self, name):
        """One job's status, or None."""
        return next((job for job in self.status()["jobs"] if job["name"] == name), None)

    def wait_for_job(self, name, condition=bool):
        """Waits until the job exists and `condition(its status)` holds. Returns that status."""
        latest = None

        def check():
            nonlocal latest
            latest = self.job(name)
            return latest and condition(latest)

        try:
            wait_until(check, f"job {name!r}")
        except TimeoutError as error:
            error.add_note(f"its last status: {json.dumps(latest, indent=1)}")
            raise
        return latest

    def stop(self):
        """Ends it with SIGTERM. A crash, or a sanitizer's finding, shows in the exit code."""
        if self.process.poll() == -signal.SIGKILL:
            return  # The test did that.
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.finish()

    def kill(self):
        self.process.kill()
        self.process.wait()
