"""musterd --torch-listen, for clients outside muster-run."""

from support import program
from support.tcpstore import RELEASED, Op, request


def test_unmodified_workers_meet_at_the_listener(dist, processes, listener):
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        print("sum", total.item())
        dist.destroy_process_group()
    """
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": listener.port, "WORLD_SIZE": 2}
    env |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RESTART_COUNT": 0}
    for worker in [processes.python(source, env={**env, "RANK": rank}) for rank in range(2)]:
        assert "sum 3" in worker.finish().out


def test_its_keys_are_those_of_one_job(torch_store, listener, park):
    waiter = park(listener.port, Op.WAIT, [b"/go"])
    assert [wait["name"] for wait in torch_store.job("tcpstore")["waits"]] == ["/go"]
    torch_store.ctl("set", "--job", "tcpstore", "/go", "now")
    assert waiter.take() == RELEASED
    assert waiter.ask(Op.GET, b"/go").value() == b"now"


def test_the_stores_own_limits_apply(start_store, connect):
    store = start_store("--torch-listen", "127.0.0.1:0", "--max-value-bytes", "10")
    client = connect(int(store.addrs[1].rpartition(":")[2]))
    assert client.ask(Op.SET, b"k", b"eleven byte").was_closed()
    store.process.wait_for_output("its write failed: .*--max-value-bytes")


def test_help_and_log_say_that_it_is_open(processes, torch_store):
    assert "no authentication" in processes.run(program("musterd"), "--help").out
    assert f"open to anyone, listening on {torch_store.addrs[1]}" in torch_store.log


def test_a_client_that_pipelines_large_gets_and_hangs_up_is_forgotten(
    torch_store, listener, connect
):
    client = connect(listener.port).ask(Op.SET, b"big", bytes(8 << 20))
    client.sendall(request(Op.GET, b"big") * 20)
    client.take()
    assert torch_store.job("tcpstore")["clients"] == 1
    client.close()
    torch_store.wait_for_job("tcpstore", lambda job: job["clients"] == 0)
