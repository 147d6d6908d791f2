import re
import sys
from pathlib import Path

from support.launchers import said

TRAIN = Path(__file__).with_name("keep_training.py")
SLOW = 180  # Seconds. Each worker imports PyTorch.


def test_unmodified_pytorch_trains_on_and_makes_new_groups_across_restarts(store, launchers):
    def all_say(words):
        for node in nodes:
            node.wait_for_output(words, SLOW)

    words = "--nnodes=2", f"--rdzv-endpoint={store.addr}", "--rdzv-id=job", TRAIN, 3
    env = {"PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
    nodes = [launchers.start(*words, host=f"n{node}", env=env) for node in range(2)]
    launchers.release("go0")

    all_say("before step 1")
    store.crash_and_restart()
    launchers.release("go1")

    # Training needs no store. The next group has to wait for one.
    all_say("before step 2")
    store.kill()
    launchers.release("go2")
    all_say("trained in step 2")
    store.start()

    losses = [re.findall(r"^loss (.*)", node.finish().out, re.MULTILINE) for node in nodes]
    assert losses[0] == losses[1]
    first, second, third = map(float, losses[0])
    assert first > second > third
    for node in nodes:
        assert node.out.count("before step 0") == 1, said(node)
