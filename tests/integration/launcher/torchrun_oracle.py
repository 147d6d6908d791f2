"""Tells what torchrun would give its workers: a line of JSON out for each line in.

torchrun's own main() runs, from the parser to the agent. Stand-ins replace the network and the
workers, so that an answer takes milliseconds.
"""

import contextlib
import io
import json
import logging
import os
import shutil
import sys
import tempfile
from unittest import mock

from torch.distributed import HashStore, run
from torch.distributed.elastic.rendezvous import RendezvousInfo, RendezvousStoreInfo, registry

ELASTIC = "torch.distributed.elastic"
CHOSEN_PORT = 1  # Stands for the free port that c10d would choose.
real_handler = registry.get_rendezvous_handler


class Answer(BaseException):
    """Ends a run of torchrun. No handler of its own catches this."""


def handler_without_network(parameters):
    if parameters.backend not in ("static", "c10d"):
        raise Answer("refuses")
    handler = real_handler(parameters)
    static = parameters.backend == "static"
    if (parameters.max_nodes if static else parameters.min_nodes) > 1 or (static and handler.rank):
        raise Answer("waits")
    if not static:
        master = RendezvousStoreInfo(parameters.local_addr or "host.invalid", CHOSEN_PORT)
        handler.next_rendezvous = lambda: RendezvousInfo(HashStore(), 0, 1, master)
    return handler


def worker(words, env):
    """A worker whose program or script is missing would fail at once."""
    mode = "".join(words[1:2])
    is_script = mode.startswith("runpy") or (mode == "-u" and not words[2].startswith("-"))
    if not shutil.which(words[0]) or (is_script and not os.path.exists(words[2])):
        raise Answer("refuses")
    return {"words": words, "env": env}


def ask(words, env):
    workers = []

    def popen(_, args, env):
        workers.append(worker(list(args), env))
        return mock.Mock(pid=0, **{"poll.return_value": 0})

    def start_functions(*, args, start_method, **_):
        function, arguments, envs, *_ = args
        assert function is run.run_script_path
        python = sys.executable, f"runpy {start_method}"
        raise Answer([worker([*python, *arguments[i]], os.environ | envs[i]) for i in envs])

    with (
        mock.patch.dict(os.environ, env, clear=True),
        mock.patch(f"{ELASTIC}.multiprocessing.api.SubprocessHandler._popen", popen),
        mock.patch("torch.multiprocessing.start_processes", start_functions),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        try:
            run.main(words)
        except Answer as answer:
            return answer.args[0]
        except (Exception, SystemExit):
            return "refuses"
    return workers


def main():
    logging.disable()
    tempfile.tempdir = sys.argv[1]
    for name, stand_in in {
        f"{ELASTIC}.rendezvous.registry.get_rendezvous_handler": handler_without_network,
        f"{ELASTIC}.rendezvous.static_tcp_rendezvous.TCPStore": lambda *_, **__: HashStore(),
        f"{ELASTIC}.rendezvous.c10d_rendezvous_backend.TCPStore": lambda *_, **__: HashStore(),
        f"{ELASTIC}.multiprocessing.api.TailLog": mock.Mock(),
        "torch.multiprocessing.get_context": mock.MagicMock(),
        "torch.multiprocessing.SimpleQueue": mock.Mock(),
        "socket.getfqdn": lambda *_: "host.invalid",
        "time.sleep": lambda _: None,
    }.items():
        mock.patch(name, stand_in).start()
    flags = [action for action in run.get_args_parser()._actions if action.option_strings]
    print(json.dumps({word: flag.nargs != 0 for flag in flags for word in flag.option_strings}))
    for line in sys.stdin:
        print(json.dumps(ask(**json.loads(line))))


if __name__ == "__main__":
    main()
