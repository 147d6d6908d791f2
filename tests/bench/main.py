"""Measures Muster beside its peers. Run it on a quiet machine with two cores or more."""

import argparse
import json
import os
import platform
import re
from pathlib import Path

import delay
import durability
import failover
import hook
import plot
import protection
import real
import simulated
import watching
from peers import BIN
from results import Results

SECTIONS = {
    "compare": simulated.compare,
    "add": simulated.add,
    "scale": simulated.scale,
    "costs": simulated.costs,
    "gateways": real.gateways,
    "launching": real.launching,
    "delay": delay.delayed,
    "durability": durability.durability,
    "failover": failover.failover,
    "security": protection.security,
    "watching": watching.watching,
    "hook": hook.hook,
    "sweep": simulated.sweep,
}


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = models[0] if models else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, Linux {platform.release()}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (all)")
    parser.add_argument("--repeats", type=int, default=5)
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
    results = Results(arguments.repeats)
    sections = arguments.sections or list(SECTIONS)
    for section in sections:
        SECTIONS[section](results)

    machine = describe_machine()
    arguments.out.mkdir(parents=True, exist_ok=True)
    record = {"machine": machine, "repeats": arguments.repeats, **results.as_json()}
    (arguments.out / "results.json").write_text(json.dumps(record, indent=1))
    (arguments.out / "results.md").write_text(results.markdown() + "\n")
    if "sweep" in sections:
        plot.draw(results, arguments.out / "scaling.svg")
    print(f"{results.markdown()}\n\nMedians of {arguments.repeats} runs on {machine}.")
    print(f"Ranks are simulated on loopback, unless a row says workers. Saved in {arguments.out}.")


if __name__ == "__main__":
    main()
