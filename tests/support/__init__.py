"""What the pytest tests share. The fixtures in conftest.py hand most of it out."""

from support.paths import BUILD, ROOT, SANITIZED, program
from support.processes import Process, Processes
from support.ranks import Worlds, outcomes, together
from support.store import Store
from support.waiting import PATIENCE, wait_until

__all__ = [
    "BUILD",
    "PATIENCE",
    "ROOT",
    "SANITIZED",
    "Process",
    "Processes",
    "Store",
    "Worlds",
    "outcomes",
    "program",
    "together",
    "wait_until",
]
