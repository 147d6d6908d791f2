"""Makes the files of a new format: PYTHONPATH=tests python tests/formats/make_etcd_dump.py 2"""

import base64
import json
import sys
import tempfile
from pathlib import Path

from support import Processes, wait_until
from support.etcd import Etcd, Loopback, Replicas
from support.formats import FORMATS, write_state
from support.wire import Caller

target = FORMATS / sys.argv[1] / "etcd"
target.mkdir(parents=True)  # A format's files are made once.
with tempfile.TemporaryDirectory() as folder:
    processes, host = Processes(Path(folder)), Loopback()
    try:
        etcd = Etcd(processes, Path(folder), [host])
        (store,) = Replicas(processes, etcd, [host])
        write_state(store, target / "transcript")
        # Enough waste to call for a snapshot, so that there is one, and a log after it.
        with Caller(store.addr, job="last") as caller:
            caller.ask(set={"keys": [b"waste"], "values": [bytes(2 << 20)]})
            caller.ask(remove={"key": b"waste"})
        wait_until(lambda: sum(map(len, etcd.dump().values())) < 1 << 20, "a snapshot")
        store.ctl("set", "--job", "last", "key", "only in the log")
        store.stop()
        dump = {key: base64.b64encode(value).decode() for key, value in etcd.dump().items()}
        (target / "keys.json").write_text(json.dumps(dump, indent=1) + "\n")
    finally:
        processes.reap()
