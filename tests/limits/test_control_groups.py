"""The default of --max-memory, with folders that stand in for /proc and /sys/fs/cgroup."""

import pytest

from support import program

MB = 1 << 20
UNLIMITED_V1 = 9223372036854771712


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        pytest.param("0::/", {"memory.max": 200 * MB}, id="container"),
        pytest.param("0::/a/b", {"a/b/memory.max": 200 * MB, "a/memory.max": "max"}, id="own"),
        pytest.param(
            "0::/a/b", {"a/b/memory.max": 300 * MB, "a/memory.max": 200 * MB}, id="parent"
        ),
        pytest.param("0::/not/mounted", {"memory.max": 200 * MB}, id="host's path"),
        pytest.param(
            "5:cpu,cpuacct:/b\n4:memory:/a\n0::/",
            {
                "memory/a/memory.limit_in_bytes": 200 * MB,
                "memory/b/memory.limit_in_bytes": 100 * MB,
                "memory/memory.limit_in_bytes": UNLIMITED_V1,
            },
            id="version 1",
        ),
    ],
)
def test_the_store_takes_half_of_its_control_groups_memory(processes, tmp_path, groups, files):
    files = {f"cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    store = processes.start(
        *("bwrap", "--die-with-parent", "--dev-bind", "/", "/"),
        *("--bind", tmp_path / "proc", "/proc", "--bind", tmp_path / "cgroup", "/sys/fs/cgroup"),
        *(program("musterd"), "--listen=127.0.0.1:0", "--in-memory", "--log-level=debug"),
    )
    store.wait_for_output("listening on")
    assert f"--max-memory is {100 * MB}\n" in store.err
