"""Reads this rank's progress in each of PyTorch's process groups from the flight recorder.

The recorder's counters are cheap to read. Its entries take tens of milliseconds, so they are read
only when the counters stand still, and now and then to find stragglers. All of it is private to
PyTorch, so whatever is missing or different makes the hook tell less.
"""

import os
import sys
import time

import _muster_gpus as gpus

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Entry = dict[str, Any]

RECORDERS = GLOO, NCCL, XCCL = "_dump_fr_trace", "_dump_nccl_trace", "_dump_xccl_trace"
SERVED_BY_RECORDERS = "gloo", "nccl", "xccl"  # Any other backend, such as nccl2, has one apart.
BUFFER_SIZES = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"
# Every member must pass these the same number of elements.
SIZED = "all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base"
MOST_GROUPS = 64
MOST_RUNS = 1024
SAMPLED_ARRIVALS = 32


def _runs(ranks: "list[int]") -> "list[int]":
    """Encodes ranks as Ranks.runs, whose numbers are in zigzag form."""
    runs: list[list[int]] = []
    for rank in ranks:
        first, count, stride = runs[-1] if runs else (0, 0, 0)
        if count == 1 or (count > 1 and rank == first + count * stride):
            runs[-1][1:] = count + 1, stride if count > 1 else rank - first
        else:
            runs.append([rank, 1, 1])
    return [2 * n if n >= 0 else -2 * n - 1 for run in runs for n in run]


def _backend(entry: "Entry") -> str:
    return str(entry["profiling_name"]).partition(":")[0]


def _group_key(entry: "Entry") -> str:
    """Tells this rank's groups apart. A group's backends count apart."""
    return f"{_backend(entry)}/{entry['process_group'][0]}"


def _group_name(entry: "Entry") -> str:
    name, description = map(str, entry["process_group"])
    if description in ("", "undefined"):
        return name
    return "world" if description == "default_pg" else description.replace("mesh_", "", 1)


def operation_of(entry: "Entry") -> str:
    """Takes the operation out of a name such as "nccl:all_reduce" or "nccl:send 0->1"."""
    return str(entry["profiling_name"]).rpartition(":")[2].partition(" ")[0]


def _size(entry: "Entry") -> str:
    is_sized = operation_of(entry) in SIZED or entry["profiling_name"] == "gloo:all_gather"
    if not is_sized or not entry["input_sizes"]:
        return ""
    import math

    count = sum(math.prod(shape) for shape in entry["input_sizes"])
    return f"{count} {entry.get('input_dtypes', ['elements'])[0]}"


def is_on_gpu(entry: "Entry") -> bool:
    return not entry["profiling_name"].startswith("gloo")


def _mark_batched_transfers(entries: "list[Entry]") -> None:
    """The entry that closes a batch of sends and receives passes for the collective before it."""
    was_transfer: dict[str, bool] = {}
    for entry in entries:
        if operation_of(entry) == "coalesced":
            entry["is_p2p"] = was_transfer.get(_group_key(entry), True)
        was_transfer[_group_key(entry)] = bool(entry.get("is_p2p"))


def unfinished(entries: "list[Entry]", is_in_a_call: bool) -> "list[Entry]":
    """On a GPU, neither the parts of a batch nor an operation that failed to launch are retired.

    A group's collectives and batches finish in order there, but single transfers do not. An entry
    that has yet to be launched counts as completed, and holds up only the call that launches it.
    """
    passed: set[tuple[str, bool]] = set()  # Groups, and whether it concerns their transfers.
    found = []
    for entry in reversed(entries):
        group, is_transfer = _group_key(entry), bool(entry.get("is_p2p"))
        if entry["retired"]:
            if is_on_gpu(entry) and (not is_transfer or operation_of(entry) == "coalesced"):
                passed.update({(group, False), (group, is_transfer)})
        elif (group, is_transfer) not in passed:
            found.append(entry)
    return [entry for entry in found[::-1] if is_in_a_call or entry.get("state") != "completed"]


class ProcessGroups:
    def __init__(self, rank: str, world_size: str) -> None:
        """The arguments are as the launcher set them."""
        self._place = rank, world_size
        self._members: dict[str, list[int]] = {}  # By name. They outlast their groups.
        self._sampled: dict[str, int] = {}
        self._default_group: Any = None  # A weak reference.
        self._since_ns = self._seen_ns = 0  # Older entries are of an earlier default group.
        module = sys.modules["torch._C._distributed_c10d"]
        self._recorders = {name: vars(module)[name] for name in RECORDERS if name in vars(module)}
        if getattr(sys.modules.get("torch.version"), "hip", None):  # Every dump calls into RCCL.
            self._recorders.pop(NCCL, None)
        self._in_use: list[str] = []  # The recorders that have heard of a group.
        self._captures = gpus.CaptureWatch()
        self._harmful_setting = ""
        self._is_turned_off = any(os.environ.get(name) == "0" for name in BUFFER_SIZES)
        self._has_missed_operations = False  # Older releases have it off unless told otherwise.
        self._lacks_recorder = False
        self._is_renumbered = False
        self._is_idle = True  # Every operation that was recorded has completed.
        self.reading_seconds = 0.0  # The CPU time that the latest entries() took.

    @property
    def _is_blinded_by_graphs(self) -> bool:
        """A backend's own recorder leaves out what is captured, and has no events to query."""
        kinds = {*self._in_use} - {GLOO}
        return self._captures.has_begun and not (kinds and kinds.isdisjoint(RECORDERS))

    @property
    def is_recorded(self) -> bool:
        return not (self._is_turned_off or self._lacks_recorder)

    @property
    def unavailable(self) -> str:
        """Says why collectives have no sequence numbers, or is empty if they have."""
        if self._is_blinded_by_graphs:
            return "the script captures GPU graphs, so its waits are not followed"
        if self._is_renumbered:
            why = "PyTorch's ranks are not the launcher's"
        elif self._lacks_recorder:
            why = "this PyTorch has no usable flight recorder for its backend"
        elif self._is_turned_off or self._has_missed_operations:
            why = "PyTorch's flight recorder is turned off"
        else:
            why = self._harmful_setting
        return why and f"{why}, so waits are found from stacks alone"

    def _dump(self, names: "Iterable[str]", with_entries: bool) -> "dict[str, dict[str, Any]]":
        import pickle

        try:
            return {
                name: pickle.loads(self._recorders[name](with_entries, False, False))
                for name in names
            }
        except (TypeError, RuntimeError):
            self._recorders = {}
            self._lacks_recorder = True
            return {}

    def _add_own_recorders(self, group: "Any") -> "list[str]":
        """From PyTorch 2.15, a backend may have a recorder of its own, under its name."""
        dump = self._recorders.get(GLOO)
        if dump is None or "backend: str" not in (dump.__doc__ or ""):
            return []
        import functools

        names = {group._get_backend(device).name() for device in group._device_types}
        for name in (own := sorted(names.difference(SERVED_BY_RECORDERS))):
            self._recorders[name] = functools.partial(dump, backend=name)
        return own

    def _note_group(self, group: "Any", ranks: "dict[int, int]", world: "Any") -> None:
        own = self._add_own_recorders(group)
        self._members[group.group_name] = sorted(ranks)
        if group is world.default_pg:
            self._is_renumbered = (str(group.rank()), str(group.size())) != self._place
            needed = own or ((GLOO,) if group.name() == "gloo" else (NCCL, XCCL))
            self._lacks_recorder |= not any(name in self._recorders for name in needed)

    def _follow_default_group(self, group: "Any") -> None:
        """After a second init_process_group(), names and numbers start over."""
        if group is None or (self._default_group is not None and self._default_group() is group):
            self._seen_ns = time.time_ns()
            return
        import weakref

        if self._default_group is not None:
            self._members, self._sampled, self._since_ns = {}, {}, self._seen_ns
        self._default_group = weakref.ref(group)

    def counters(self) -> "list[object]":
        """Returns values that change whenever this rank enters or finishes an operation."""
        world = sys.modules["torch.distributed.distributed_c10d"]._world
        self._follow_default_group(world.default_pg)
        numbers = []
        for group, ranks in list(world.pg_group_ranks.items()):
            try:
                if group.group_name not in self._members:
                    self._note_group(group, ranks, world)
                numbers.append(group._get_sequence_number_for_group())  # gloo's counts transfers.
            except (AttributeError, RuntimeError):  # Not a group of ours, or not yet whole.
                pass
        dumps = self._dump(self._recorders, False)
        self._in_use = [
            name for name, dump in dumps.items() if dump.get("pg_status") or dump.get("pg_config")
        ]
        self._is_idle = all(
            status.get("last_enqueued_collective") == status.get("last_completed_collective")
            for dump in dumps.values()
            for status in dump.get("pg_status", {}).values()
        )
        # NCCL counts a group's first collective long before it records that.
        self._has_missed_operations = not self._in_use and max(numbers, default=0) > 1
        if NCCL in self._in_use or XCCL in self._in_use:
            self._harmful_setting = self._harmful_setting or gpus.harmful_setting()
        return [*numbers, *(dump.get("pg_status") for dump in dumps.values())]

    def can_stall(self) -> bool:
        """Still counters mean nothing between a survivor's worlds, or where graphs are replayed."""
        world = sys.modules["torch.distributed.distributed_c10d"]._world
        are_destroyed = self._default_group is not None and world.default_pg is None
        may_replay = self._is_blinded_by_graphs or (self._captures.has_begun and self._is_idle)
        return not (are_destroyed or may_replay)

    def completed(self) -> "set[object]":
        """Returns a set that gains a member whenever a collective completes."""
        return {
            (recorder, group, number)
            for recorder, dump in self._dump(self._recorders, False).items()
            for group, status in dump.get("pg_status", {}).items()
            if (number := int(status.get("last_completed_collective", -1))) >= 0
        }

    def entries(self) -> "list[Entry]":
        """The recent operations of groups that are known, oldest first."""
        began = time.thread_time()
        with self._captures.lock:
            if self.unavailable:
                return []
            names = [name for name in self._in_use if name != NCCL or gpus.prepare_for_cuda()]
            dumps = self._dump(names, True)
        self.reading_seconds = time.thread_time() - began
        entries = [entry for dump in dumps.values() for entry in dump.get("entries", ())]
        _mark_batched_transfers(entries)
        known = (
            entry
            for entry in entries
            if entry["process_group"][0] in self._members
            and entry["time_created_ns"] >= self._since_ns
        )
        return sorted(known, key=lambda entry: entry["time_created_ns"])

    def _group_id(self, entry: "Entry") -> str:
        """Groups that split alike give their parts the same names, so a member is added."""
        return f"{_group_key(entry)}/{self._members[entry['process_group'][0]][0]}"

    def positions(
        self, entries: "list[Entry]", pending: "list[Entry]", blocking: "list[Entry]"
    ) -> "list[dict[int, Any]]":
        """As GroupPosition messages. The last two are some of `entries`."""
        positions: dict[str, dict[int, Any]] = {}
        oldest: dict[str, Entry] = {}
        for entry in pending:
            oldest.setdefault(self._group_id(entry), entry)
        for name, entry in oldest.items():
            members = _runs(self._members[entry["process_group"][0]])
            if len(members) <= 3 * MOST_RUNS:
                positions[name] = {
                    2: _group_name(entry),
                    3: {1: members},
                    5: entry["collective_seq_id"],
                    6: operation_of(entry),
                    7: _size(entry),
                    8: any(each is entry for each in blocking),
                }
        for entry in reversed(entries):
            if not entry.get("is_p2p"):
                position = positions.setdefault(self._group_id(entry), {})
                position.setdefault(4, entry["collective_seq_id"])
        return [{1: name, **position} for name, position in positions.items()][:MOST_GROUPS]

    def arrivals(self, before_ns: int) -> "list[dict[int, Any]]":
        """As Arrivals messages: of the latest collectives that were entered before then."""
        groups: dict[str, dict[int, Entry]] = {}
        entries = self.entries()
        # The recorders that have overwritten nothing yet.
        whole = {_backend(entry) for entry in entries if entry.get("record_id") == 0}
        for entry in entries:
            if not entry.get("is_p2p") and entry["time_created_ns"] < before_ns:
                groups.setdefault(self._group_id(entry), {})[entry["collective_seq_id"]] = entry
        messages = []
        for name, by_number in list(groups.items())[:MOST_GROUPS]:
            first = last = max(by_number)
            sampled = self._sampled.get(name, 0)
            while first - 1 in by_number and first - 1 > max(sampled, last - SAMPLED_ARRIVALS):
                first -= 1
            times = [by_number[n]["time_created_ns"] // 1000 for n in range(first, last + 1)]
            size = len(self._members[by_number[last]["process_group"][0]])
            self._sampled[name] = last
            if last > sampled and size > 1:
                gaps = [b - a for a, b in zip(times, times[1:])]  # noqa: B905, RUF007
                count = last - sampled
                # A group's backends may share its numbers, so entries count if all are there.
                if min(by_number) <= sampled or _backend(by_number[last]) in whole:
                    count = sum(number > sampled for number in by_number)
                messages.append({2: name, 3: size, 4: first, 5: times[0], 6: gaps, 7: count})
        return messages
