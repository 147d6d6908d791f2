"""Makes the files of a new format: PYTHONPATH=tests python tests/formats/make_data_folder.py 2"""

import sys
import tempfile
from pathlib import Path

from support import Processes
from support.durable import DurableStore
from support.formats import FORMATS, write_state

target = FORMATS / sys.argv[1] / "sqlite"
target.mkdir(parents=True)  # A format's files are made once.
with tempfile.TemporaryDirectory() as logs:
    processes = Processes(Path(logs))
    try:
        store = DurableStore(processes, target / "data")
        write_state(store, target / "transcript")
        store.ctl("backup", target / "backup")
        store.stop()
        # A crash leaves a log, which must open too.
        store.start()
        store.ctl("set", "--job", "last", "key", "only in the log")
    finally:
        processes.reap()
