"""What the pytest tests share. The fixtures in conftest.py hand most of it out."""

from support.paths import BUILD, ROOT, program
from support.processes import Process, Processes
from support.store import Store
from support.waiting import PATIENCE, wait_until

__all__ = ["BUILD", "PATIENCE", "ROOT", "Process", "Processes", "Store", "program", "wait_until"]
