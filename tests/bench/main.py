"""Measures Muster beside its peers. Run it on a quiet machine with two cores or more."""

import argparse
import os
import platform
import re
import resource
import sys
import time
import traceback
from pathlib import Path

import delay
import durability
import failover
import hook
import mpi
import plot
import protection
import real
import recovery
import simulated
import startup
import watching
from peers import BIN
from results import Results

SECTIONS = {
    "bringup": simulated.bringup,
    "gloo": startup.gloo,
    "add": simulated.add,
    "failover": failover.failover,
    "pytorch": startup.pytorch,
    "nodes": startup.many_nodes,
    "compare": simulated.compare,
    "torch-listen": simulated.torch_listen,
    "scale": simulated.scale,
    "costs": simulated.costs,
    "gateways": real.gateways,
    "launching": real.launching,
    "mpi": mpi.mpi,
    "delay": delay.delayed,
    "durability": durability.durability,
    "etcd": failover.cost,
    "security": protection.security,
    "watching": watching.watching,
    "hook": hook.hook,
    "recovery": recovery.recovery,
    "sweep": simulated.sweep,
}


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = models[0] if models else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, Linux {platform.release()}"


def run_section(name: str, results: Results) -> bool:
    """False if it broke off, which does not stop the others."""
    start = time.monotonic()
    try:
        SECTIONS[name](results)
    except Exception as error:
        traceback.print_exc()
        results.judge(name, f"broke off with {type(error).__name__}", "a measurement", False)
        return False
    print(f"Section {name} took {time.monotonic() - start:.0f} s.", file=sys.stderr, flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (all)")
    parser.add_argument(
        "--repeats", type=int, default=5, help="more where a small difference decides"
    )
    parser.add_argument("--out", type=Path, default=BIN.parent / "bench", help="for the results")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")

    # TCPStore looks up its clients' names. No query may leave the machine, or slow it down.
    os.environ.update(RES_OPTIONS="attempts:0", TORCH_CPP_LOG_LEVEL="ERROR")
    for name in [name for name in os.environ if re.match("MUSTER_(?!DEPS)", name)]:
        del os.environ[name]
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # Each launcher takes two pipes.
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    results = Results(arguments.repeats, arguments.out, describe_machine())
    sections = arguments.sections or list(SECTIONS)
    broken = [section for section in sections if not run_section(section, results)]
    if "sweep" in sections and "sweep" not in broken:
        plot.draw(results, arguments.out / "scaling.svg")
    print(f"\n{results.markdown()}\n")
    print(f"Medians of {arguments.repeats} runs or more on {results.machine}.")
    print("The store is in its default mode, with a journal, unless a row says otherwise.")
    print(f"Ranks are simulated on loopback, unless a row says workers. Saved in {arguments.out}.")
    if broken:
        sys.exit(f"These sections broke off, for the reasons above: {', '.join(broken)}.")


if __name__ == "__main__":
    main()
