"""A stand-in for as much of PyTorch on NCCL as the hook reads.

Its flight recorder writes what ProcessGroupNCCL's does, and notes each query of CUDA's events. With
use_nccl2(), the entries are in that backend's own recorder, as from PyTorch 2.15.
"""

import pickle
import threading
import time
from types import SimpleNamespace
from typing import Any

Entry = dict[str, Any]


class ProcessGroup:
    def __init__(self, torch: "Torch", name: str, ranks: list[int]) -> None:
        self._torch, self._ranks, self.group_name = torch, ranks, name
        self._id = len(torch.world.pg_group_ranks)
        self.collectives = self._transfers = 0
        self._status = {f"last_{each}_collective": -1 for each in ("enqueued", "completed")}
        torch.world.pg_group_ranks[self] = {rank: at for at, rank in enumerate(ranks)}

    _device_types = ("cuda",)

    def _register_backend(self) -> None:
        pass

    def _get_backend(self, device: str) -> SimpleNamespace:
        return SimpleNamespace(name=lambda: self._torch.backend)

    def name(self) -> str:
        return "nccl"

    def rank(self) -> int:
        return self._ranks.index(self._torch.rank)

    def size(self) -> int:
        return len(self._ranks)

    def _get_sequence_number_for_group(self) -> int:
        return self.collectives

    def _record(self, title: str, sizes: list[list[int]], *, is_p2p: bool = False) -> Entry:
        entry = {
            "record_id": len(self._torch.entries),
            "pg_id": self._id,
            "process_group": (self.group_name, "undefined" if self._id else "default_pg"),
            "thread_id": str(threading.get_ident()),
            "collective_seq_id": self.collectives,
            "p2p_seq_id": self._transfers,
            "profiling_name": f"{self._torch.backend}:{title}",
            "time_created_ns": time.time_ns(),
            "input_sizes": sizes,
            "input_dtypes": ["Float"] * len(sizes),
            "state": "scheduled",
            "retired": False,
            "is_p2p": is_p2p,
        }
        if self._torch.is_recording:
            self._torch.entries.append(entry)
            self._torch.status[str(self._id)] = self._status
        return entry

    def _enqueue(self, entry: Entry, number: int, is_done: bool) -> None:
        self._status["last_enqueued_collective"] = number
        if is_done:
            self._status["last_completed_collective"] = number
            entry.update(state="completed", retired=True)

    def all_reduce(self, *, is_done: bool = True) -> None:
        self.collectives += 1
        self._enqueue(self._record("all_reduce", [[3]]), self.collectives, is_done)

    def fail_to_launch(self) -> None:
        """An event that was never recorded counts as completed."""
        self.collectives += 1
        self._record("all_reduce", [[3]])["state"] = "completed"

    def uneven_all_gather(self) -> None:
        self.collectives += 1
        for rank in self._ranks:
            self._record("_broadcast_oop", [[rank + 1]])
        self._enqueue(self._record("ALLGATHER_coalesced", []), self.collectives, True)

    def send(self, *, is_done: bool = True) -> None:
        self._transfers += 1
        self._enqueue(self._record("send 0->1", [[3]], is_p2p=True), self._transfers, is_done)

    def batch_isend_irecv(self, *, is_done: bool = True) -> None:
        self._transfers += 1
        for title in "recv 0<-1", "send 0->1":
            self._record(title, [[3]], is_p2p=True)
        self._enqueue(self._record("coalesced", []), self._transfers, is_done)


class Torch:
    """Put `modules` into sys.modules."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.backend = "nccl"
        self.is_recording = True
        self.entries: list[Entry] = []
        self.status: dict[str, dict[str, int]] = {}
        self.contexts: set[int] = set()  # The GPUs that the process has opened.
        self.device = 0  # That of the hook's thread.
        self.queries = 0
        self.world = SimpleNamespace(pg_group_ranks={})
        self.group = self.world.default_pg = ProcessGroup(self, "0", list(range(size)))
        self.cuda = SimpleNamespace(
            is_initialized=lambda: True,
            device_count=lambda: 8,
            set_device=lambda device: setattr(self, "device", device),
            CUDAGraph=type("CUDAGraph", (), {"capture_begin": lambda graph, pool=None: pool}),
        )
        native = SimpleNamespace(_cuda_hasPrimaryContext=self.contexts.__contains__)
        self.modules = {
            "torch": SimpleNamespace(__version__="2.14.1", cuda=self.cuda, _C=native),
            "torch.cuda": self.cuda,
            "torch.version": SimpleNamespace(hip=None),
            "torch.distributed.distributed_c10d": SimpleNamespace(_world=self.world),
            "torch._C._distributed_c10d": SimpleNamespace(
                ProcessGroup=ProcessGroup, TCPStore=None, _dump_nccl_trace=self._dump_nccl_trace
            ),
            "ctypes": SimpleNamespace(
                c_int=int,
                byref=id,
                CDLL=lambda name: SimpleNamespace(cuThreadExchangeStreamCaptureMode=id),
            ),
        }

    def use_nccl2(self) -> None:
        def dump(with_entries: bool, *others: bool, backend: str = "gloo") -> bytes:
            """_dump_fr_trace(..., backend: str = 'gloo') -> bytes"""
            own = {"pg_status": self.status, "entries": self.entries if with_entries else []}
            return pickle.dumps(own if backend == "nccl2" else {})

        self.backend = "nccl2"
        self.modules["torch._C._distributed_c10d"]._dump_fr_trace = dump

    def _dump_nccl_trace(self, with_entries: bool, with_stacks: bool, only_active: bool) -> bytes:
        if self.backend != "nccl":
            return pickle.dumps({})
        dump: dict[str, Any] = {"version": "2.10", "pg_config": {}, "pg_status": self.status}
        if with_entries:
            dump["entries"] = self.entries
            if not all(entry["retired"] for entry in self.entries):
                self.queries += 1
                self.contexts.add(self.device)
        return pickle.dumps(dump)
