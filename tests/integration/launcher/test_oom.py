"""Kills by the OOM killer: real ones, and counts in folders that stand in for the kernel's."""

import re
import time
import uuid
from pathlib import Path

import pytest

from support import wait_until

HOG = "dd if=/dev/zero of=/dev/null bs=512M count=1"
SELF_KILL = "kill -KILL $$$$"  # The launcher, like torchrun, halves these.
KILLED = "was killed by the OOM killer (the memory limit is 128 MiB)"


def cause(launcher):
    return re.search(r"the job failed: rank 0 \(node\) (.*)", launcher.err)[1]


@pytest.fixture
def limited():
    """The words that run a command in a new group, whose parent is limited to 128 MiB."""
    own = re.search(r"^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if own:
        outer = Path(f"/sys/fs/cgroup/memory{own[1]}/{uuid.uuid4().hex}")
        settings = {"memory.limit_in_bytes": "128M", "memory.swappiness": "0"}
    else:
        own = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
        outer = Path(f"/sys/fs/cgroup{own[1]}/{uuid.uuid4().hex}")
        settings = {"memory.max": "128M", "memory.swap.max": "0"}
    inner = outer / "inner"
    try:
        try:
            outer.mkdir()
            for name, value in settings.items():
                (outer / name).write_text(value)
            inner.mkdir()
        except OSError as error:
            pytest.skip(f"cannot make a memory control group: {error}")
        yield "sh", "-c", 'echo $$ >"$0" && exec "$@"', inner / "cgroup.procs"
        wait_until(lambda: not (inner / "cgroup.procs").read_text(), "the group to empty")
    finally:
        for group in filter(Path.exists, (inner, outer)):
            group.rmdir()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"exec {HOG}", KILLED),
        (f"{HOG}; exit $?", f"exited with code 137, as its child {KILLED}"),
        (SELF_KILL, "was killed by SIGKILL"),
        ("exit 137", "exited with code 137"),
    ],
)
def test_in_a_real_group(limited, launchers, script, expected):
    launcher = launchers.run("--no-python", script=script, via=limited, host="node", code=137)
    assert cause(launcher) == expected


def test_a_kill_that_the_worker_survived_explains_no_later_one(limited, launchers):
    script = f"{HOG}; echo survived; await go; {SELF_KILL}"
    launcher = launchers.start("--no-python", script=script, via=limited, host="node")
    launcher.wait_for_output("^survived")
    time.sleep(3.5)  # Only its age tells the first kill from the second.
    launchers.release("go")
    assert cause(launcher.finish(137)) == "was killed by SIGKILL"


def test_a_kill_in_an_earlier_generation_explains_none_in_the_next(limited, launchers):
    script = f"[ $TORCHELASTIC_RESTART_COUNT = 0 ] && exec {HOG}; {SELF_KILL}"
    flags = "--max-restarts=1", "--no-python"
    launcher = launchers.run(*flags, script=script, via=limited, host="node", code=137)
    assert launcher.err.count(KILLED) == 1
    assert cause(launcher) == "was killed by SIGKILL"


@pytest.mark.parametrize(
    ("counter", "limit", "expected"),
    [
        ("memory.events", 128 << 20, KILLED),
        ("memory.events", "max", "was killed by the OOM killer"),
        ("vmstat", "max", "was killed by SIGKILL"),
        ("vmstat", None, "was killed by the OOM killer"),
    ],
    ids=["version 2", "no limit", "in another group", "no group counts"],
)
def test_with_stand_ins_for_the_counters(launchers, tmp_path, counter, limit, expected):
    groups = tmp_path / "groups"
    groups.mkdir()
    for name in ("vmstat", "memory.events") if limit else ("vmstat",):
        (groups / name).write_text("oom 9\noom_kill 4\noom_group_kill 0\n")
    (groups / "memory.max").write_text(f"{limit or 'max'}\n")
    mounts = 'mount --bind "$0" /sys/fs/cgroup && mount --bind "$0/vmstat" /proc/vmstat'
    via = "unshare", "-m", "sh", "-c", f'{mounts} && exec "$@"', groups
    script = f"echo oom_kill 5 >groups/{counter}; {SELF_KILL}"
    launcher = launchers.run("--no-python", script=script, via=via, host="node", code=137)
    assert cause(launcher) == expected
