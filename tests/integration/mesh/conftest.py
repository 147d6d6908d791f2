import pytest

from support import BUILD, program
from support.installed import DEPS


def installed(path):
    if not path.exists():
        pytest.skip(f"{path} is missing; docs/development.md says what installs it")
    return path


class Backends:
    """The environments that choose each backend, and keep it on this machine."""

    def __init__(self, folder):
        self._folder = folder

    def store(self):
        return {"MUSTER_BACKEND": "store"}

    def ucc(self):
        library = installed(DEPS / "ucc/lib/libucc.so.1")
        return {"MUSTER_BACKEND": "ucc", "MUSTER_UCC_LIBRARY": library, "UCX_TLS": "sm,self"}

    def xccl(self):
        libraries = installed(DEPS / "oneccl/lib/libccl.so.2").parent
        return {
            "MUSTER_BACKEND": "xccl",
            "LD_LIBRARY_PATH": libraries,
            "CCL_PLUGIN": "ONECCL_LEGACY_CPU",
            "CCL_ATL_TRANSPORT": "ofi",
            "CCL_PROCESS_LAUNCHER": "torchrun",
            "CCL_KVS_IFACE": "lo",
            "CCL_YIELD": "sched_yield",
            "FI_PROVIDER": "tcp",
            "FI_PROVIDER_PATH": libraries,
            "FI_TCP_IFACE": "lo",
        }

    def standin(self, name="nccl"):
        library = BUILD / f"tests/lib/libstandin_{name}.so"
        names = ("MUSTER_NCCL_LIBRARY", "MUSTER_CUDA_LIBRARY", "MUSTER_XCCL_LIBRARY")
        env = {"MUSTER_BACKEND": "nccl", "STANDIN_FOLDER": self._folder}
        return env | dict.fromkeys(names, library)

    def log(self):
        log = self._folder / "log"
        return log.read_text().splitlines() if log.exists() else []

    def calls(self, name):
        """The stand-in's log lines for one call."""
        return sorted(line for line in self.log() if line.split()[0] == name)


@pytest.fixture
def backends(tmp_path):
    return Backends(tmp_path)


@pytest.fixture
def start_ranks(processes, store):
    """Starts a process for each rank. `odd` maps a rank to what its environment has besides."""

    def start(size, *words, env, odd=None, only=None, command="mesh_ranks"):
        job = {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job", "MUSTER_TIMEOUT": 60}
        job |= {"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        return [
            processes.start(
                program(command),
                *words,
                env=job | {"RANK": rank, "LOCAL_RANK": rank} | env | (odd or {}).get(rank, {}),
            )
            for rank in (range(size) if only is None else only)
        ]

    return start
