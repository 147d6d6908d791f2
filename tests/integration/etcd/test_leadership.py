"""Several stores on one etcd: who answers, and how clients find it."""

import contextlib
import itertools
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import PATIENCE, Worlds, program, together, wait_until
from support.etcd import QUICK, Etcd, Replica, imitation
from support.failovers import Machine
from support.network import Network
from support.wire import MAGIC, Caller, decode, encode, frame

JOB = "--job", "job", "--timeout", PATIENCE


def test_a_standby_points_every_kind_of_client_to_the_leader(etcd, start_stores, processes):
    stores = start_stores(etcd, 2)
    leader, (standby,) = stores.leader(), stores.standbys()
    with Caller(standby.addr, job="job") as caller:
        assert caller.reply_to(1)["error"]["standby"] == {"leader": leader.addr}

    assert standby.ctl("add", *JOB, "n").out == "1\n"
    with muster.connect(standby.addr, "job") as keys:
        assert keys.add("n", 1) == 2
    launcher = program("muster-run"), f"--rdzv-endpoint={standby.addr}", "--rdzv-id=job"
    processes.run(*launcher, "--no-python", program("storectl"), "add", "n")
    assert leader.ctl("get", *JOB, "n").out == "3\n"


def test_storectl_tells_a_standby_from_no_store(etcd, start_stores):
    stores = start_stores(etcd, 2)
    leader, (standby,) = stores.leader(), stores.standbys()
    leader.kill()
    message = standby.ctl("add", "--job", "job", "--timeout", 0.5, "n", code=6).err
    assert f"{standby.addr} is a standby and names {leader.addr} as the leader" in message
    assert f"but {leader.addr} refused the connection" in message
    assert "try again" in message

    leader.start()
    leader.process.wait_for_output("an earlier store at .* still holds the lease")
    message = leader.ctl("status", "--timeout", 0.5, code=6).err
    assert f"{leader.addr} is a standby, and no store leads just now" in message


def test_a_planned_stop_hands_over_without_waiting_for_the_lease(etcd, start_stores):
    stores = start_stores(etcd, 2)
    with muster.connect(stores.addr, "job", timeout=PATIENCE) as keys:
        for turn in range(1, 5):
            leader = stores.settle()
            leader.stop()
            assert keys.add("n", 1) == turn
            leader.start()


def test_a_standby_keeps_a_crowd_waiting_in_a_failover_and_then_serves_it(etcd, start_stores):
    stores = start_stores(etcd, 2, lease=8)
    leader, (standby,) = stores.leader(), stores.standbys()
    hello = {"min_version": 1, "max_version": 1, "session": bytes(16), "job": "job"}

    def replies():
        with socket.create_connection(standby.addr.rsplit(":", 1), PATIENCE) as client:
            client.sendall(MAGIC + frame(encode("Request", {"id": 1, "hello": hello})))
            with client.makefile("rb") as received:
                assert received.read(len(MAGIC)) == MAGIC
                while True:
                    yield decode("Reply", received.read(int.from_bytes(received.read(4), "big")))

    for _ in range(300):  # However large, a crowd is sent on to a leader that lives.
        assert next(replies())["error"]["standby"] == {"leader": leader.addr}

    leader.kill()
    while "error" in (first := next(latest := replies())):
        assert "standby" in first["error"]
    assert first == {}
    assert "welcome" in next(latest)


def test_a_barrier_outlives_the_leader(etcd, start_stores):
    stores = start_stores(etcd, 2, lease=1)
    worlds = Worlds(stores)
    first, second = worlds(2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(first.barrier, "step")
        stores[0].wait_for_job("job", lambda job: job["waits"])
        leader = stores.leader()
        leader.kill()
        job = stores.leader(other_than=leader).wait_for_job("job", lambda job: job["waits"])
        assert job["waits"][0]["missing"] == "1"
        second.barrier("step")
        waiting.result()
    worlds.leave()


def test_an_arrival_given_up_without_a_leader_still_uses_up_its_turn(etcd, start_stores):
    (store,) = stores = start_stores(etcd, 1)
    worlds = Worlds(stores)
    first, second = both = worlds(2)
    store.stop()
    with pytest.raises(muster.Error, match="the outcome is unknown"):
        first.allgather(bytes(1 << 20), timeout=0.1)
    store.start()
    with pytest.raises(muster.Error, match="rank 0"):
        second.allgather("late")
    assert together(lambda world: world.allgather("next"), both) == [[b"next"] * 2] * 2
    worlds.leave()


@pytest.mark.parametrize("asked", [{"get": {"keys": ["k"]}}, {"add": {"key": "k", "amount": 2}}])
def test_a_deposed_leader_answers_nothing(etcd, start_stores, prefix, asked):
    stores = start_stores(etcd, 2)
    leader, (standby,) = stores.leader(), stores.standbys()
    with Caller(leader.addr, job="job", lease_ms=1000 * PATIENCE) as caller:
        # Nothing is left to commit, and no check of the lease is due: only the fence can tell.
        assert "error" not in caller.ask(set={"keys": ["k"], "values": ["1"]})
        leader.pause()
        etcd.ctl("del", f"{prefix}meta/leader")
        stores.leader(other_than=leader)
        standby.ctl("set", *JOB, "k", "7")
        waking = threading.Timer(0.1, leader.resume)  # With the request in its socket.
        waking.start()
        reply = caller.ask(**asked)
        waking.join()
    assert "id" not in reply
    assert stores.settle() is standby
    assert leader.ctl("get", *JOB, "k").out == "7\n"


def test_writes_that_the_kernel_takes_are_no_sign_of_life(etcd, start_stores):
    stores = start_stores(etcd, 2, lease=1)
    world = muster.join(stores.addr, "job", 1, 0, lease=1.5, timeout=PATIENCE)
    stores.leader().pause()
    # So little that the stopped leader's buffers take it for as long as this runs.
    with ThreadPoolExecutor(40) as pool:
        writes = [pool.submit(world.set, "k", bytes(1500))]
        for _ in range(39):
            if not threading.Event().wait(0.125) and writes[0].done():
                break
            writes.append(pool.submit(world.set, "k", bytes(1500)))
        assert writes[0].done()
    for write in writes:
        write.result()
    world.leave()


def test_a_client_with_a_stopped_store_first_in_its_list_gets_through(etcd, start_stores):
    stores = start_stores(etcd, 3)
    stopped, standby = stores.standbys()
    stopped.pause()
    assert stopped.ctl(f"--addr={stopped.addr},{standby.addr}", "add", *JOB, "n").out == "1\n"


def test_prefixes_keep_stores_apart(etcd, start_stores, prefix):
    (outer,), (inner,) = start_stores(etcd, 1), start_stores(etcd, 1, f"--etcd-prefix={prefix}in")
    outer.ctl("set", *JOB, "k", "v")
    inner.ctl("get", "--job", "job", "k", code=3)


@pytest.mark.parametrize("given", ["store.example", "store.example:7", "[2001:db8::1]:7"])
def test_the_advertised_address_takes_the_listener_s_port(etcd, start_stores, prefix, given):
    (store,) = start_stores(etcd, 1, "--advertise", given)
    expected = given if given.endswith(":7") else f"{given}:{store.port}"
    assert etcd.dump(prefix)["meta/leader"].decode() == expected


def test_what_is_advertised_by_default_and_whom_it_is_good_for(processes, start_store, tmp_path):
    with contextlib.closing(Network()) as network:
        server, client = Machine(network), Machine(network)
        etcd = Etcd(processes, tmp_path, [server], *QUICK)

        def start(listen, role):
            store = start_store("--etcd", etcd.urls, "--insecure", listen=listen, via=server.via)
            store.process.wait_for_output(role)
            return store

        local = start(["127.0.0.1:7000"], "ready: ")
        wildcard = start(["127.0.0.1:7001", "0.0.0.0:7002"], "standing by")
        start_store(listen=[local.addr], via=client.via)  # Not the one that is meant.
        command = program("storectl"), f"--addr={server.address}:7002", "--timeout=0.5", "status"
        assert "check the leader's --advertise" in processes.run(*client.via, *command, code=6).err

        local.stop()
        wildcard.process.wait_for_output("ready: ")
        assert etcd.dump()["meta/leader"].decode() == f"{socket.gethostname()}:7002"


def test_etcd_s_own_failures_cost_no_leadership(start_etcd, start_stores):
    etcd = start_etcd(members=3)
    (store,) = start_stores(etcd, 1, lease=5)
    counts = itertools.count(1)
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        member = etcd.leader()
        member.kill()
        assert keys.add("n", 1) == next(counts)
        member.start()
        member.wait_until_serving()
        for member in etcd.members[:2]:
            member.process.send_signal(signal.SIGSTOP)
            assert keys.add("n", 1) == next(counts)
            member.process.send_signal(signal.SIGCONT)
    assert store.events() == ["ready"]


def test_a_job_outlasts_the_whole_of_etcd_being_down(start_etcd, start_stores):
    etcd = start_etcd()
    stores = start_stores(etcd, 2, lease=1)
    world = muster.join(stores.addr, "job", 1, 0, lease=2, timeout=PATIENCE)
    world.add("n", 1)
    leader = stores.leader()
    etcd.members[0].kill()
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(world.add, "n", 1)
        wait_until(lambda: not leader.leads, "the leader to give up")
        assert not adding.done()
        etcd.members[0].start()
        assert adding.result() == 2
    world.barrier()
    world.leave()


def test_members_of_two_clusters_are_not_mixed(etcd, start_etcd, processes, host, prefix):
    ours = start_etcd()
    store = Replica(
        processes,
        host,
        "--etcd",
        f"{ours.urls},{etcd.urls}",
        "--etcd-lease",
        1,
        "--etcd-prefix",
        prefix,
    )
    store.process.wait_for_output("ready: ")
    ours.members[0].kill()
    store.process.wait_for_output("belongs to another etcd cluster")
    assert etcd.dump(prefix) == {}
    store.stop()


def test_a_learner_is_passed_over(start_etcd, start_store, host, tmp_path):
    etcd = start_etcd()
    learner = etcd.add_learner(host, tmp_path)
    store = start_store("--etcd", f"{learner.url},{etcd.urls}")
    assert store.ctl("add", *JOB, "n").out == "1\n"
    assert "learner" not in store.log


def test_a_learner_of_etcd_3_6_is_passed_over(etcd, start_store, prefix):
    refusal = b'{"code":9, "message":"etcdserver: rpc not supported for learner"}'
    with imitation(lambda *_: (400, refusal)) as learner:
        store = start_store("--etcd", f"{learner},{etcd.urls}", "--etcd-prefix", prefix)
        assert store.ctl("add", *JOB, "n").out == "1\n"


def test_a_leader_that_no_client_reaches_steps_down(etcd, start_store, host, prefix):
    flags = "--etcd", etcd.urls, "--etcd-prefix", prefix, "--etcd-lease=2"
    leader = start_store(*flags, f"--advertise={host.address}:{host.port()}")  # Nobody listens.
    leader.process.wait_for_output("ready: ")
    leader.ctl("add", *JOB, "n")
    standby = start_store(*flags)
    assert standby.ctl("add", *JOB, "n").out == "2\n"
    leader.process.wait_for_output(f"reached this store for 2 s, while {standby.addr} hears")
    assert leader.ctl("add", *JOB, "n").out == "3\n"
    assert etcd.dump(prefix)["meta/leader"].decode() == standby.addr


def test_a_leader_stays_while_the_standby_s_clients_reach_it(etcd, start_stores, prefix):
    stores = start_stores(etcd, 2, lease=2)
    leader, (standby,) = stores.leader(), stores.standbys()

    def requester():
        standby.ctl("add", *JOB, "n")
        return etcd.dump(prefix).get("meta/plea")

    assert wait_until(requester, "a request to step down").decode() == standby.addr
    standby.ctl("add", *JOB, "n")  # The leader hears a client after that request.
    for _ in range(6):  # For more than a lease, only a probe comes.
        with socket.create_connection(("127.0.0.1", standby.port)) as probe:
            probe.sendall(b"GET / HTTP/1.0\r\n\r\n")
        time.sleep(0.5)
    assert leader.events() == ["ready"]
