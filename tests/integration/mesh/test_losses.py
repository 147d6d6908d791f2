"""What becomes of NCCL's handles and ids when a rank is lost or late, by the stand-in's log."""

import pytest

from support import program, wait_until

HANDLES = pytest.mark.parametrize("flags", [[], ["--nonblocking"]], ids=["blocking", "nonblocking"])


def of_four(call, ranks=(0, 2, 3)):
    return [f"{call} rank {rank} of 4" for rank in ranks]


@pytest.fixture
def lose(processes, backends):
    """Runs a scenario of losses.c, and returns a call's lines for communicators of four ranks."""

    def run(*words, env=None):
        launcher = processes.start(
            *(program("muster-run"), "--standalone", "--nproc-per-node=4", "--keep-survivors"),
            *("--no-python", program("mesh_ranks"), *words),
            env=env or backends.standin(),
        )
        launcher.finish(None)
        assert launcher.out.count("is done") == (2 if "loss_in_shrink" in words else 3)
        assert "last error" not in launcher.err
        assert "Assertion" not in launcher.err
        return lambda call: [line for line in backends.calls(call) if line.endswith("of 4")]

    return run


@HANDLES
def test_survivors_give_up_an_init_and_form_a_new_group(lose, backends, flags):
    calls = lose(*flags, "loss_in_init")
    assert calls("abort") == (of_four("abort") if flags else [])  # Nothing stops a blocking init.
    assert backends.calls("destroy") == [f"destroy rank {rank} of 3" for rank in range(3)]
    assert "init rank 0 of 1" in backends.log()  # That ends the listener of the first id.


@HANDLES
@pytest.mark.parametrize("step", ["connect", "allreduce", "free"])
def test_a_loss_ends_in_an_abort(lose, flags, step):
    calls = lose(*flags, f"loss_in_{step}")
    assert calls("abort") == of_four("abort")
    assert not calls("destroy")


@HANDLES
def test_a_loss_during_a_shrink_ends_in_an_abort(lose, flags):
    assert lose(*flags, "loss_in_shrink")("abort") == of_four("abort", (0, 3))


@HANDLES
@pytest.mark.parametrize("step", ["allreduce", "free"])
def test_an_old_nccl_is_aborted_where_that_is_safe(lose, backends, flags, step):
    calls = lose(*flags, f"loss_in_{step}", env=backends.standin("old_nccl"))
    assert calls("abort") == of_four("abort")


def test_an_old_nccl_is_not_freed_under_a_thread_that_is_connecting(lose, backends):
    calls = lose("loss_in_connect", env=backends.standin("old_nccl"))
    assert calls("connect") == of_four("connect")
    assert not calls("abort")


@HANDLES
def test_the_alarm_revokes_what_the_trainer_has_and_aborts_the_rest(lose, backends, flags):
    calls = lose(*flags, "alarm")
    assert calls("revoke") == backends.calls("revoke") == of_four("revoke")
    assert len(backends.calls("abort")) == 3 * 4  # Two axes, the whole and a pair.
    assert not backends.calls("destroy")


@pytest.mark.parametrize(
    ("library", "env"), [("nccl", {}), ("old_nccl", {}), ("nccl", {"FREE_FIRST": 1})]
)
def test_work_stuck_on_a_lost_rank_does_not_hold_up_a_healthy_group(lose, backends, library, env):
    lose("loss_elsewhere", env=backends.standin(library) | env)
    assert backends.calls("abort") == ["abort rank 0 of 2", "abort rank 1 of 2"]
    assert len(backends.calls("destroy")) == 4


def test_work_that_a_survivor_has_given_up_does_not_abort_the_job(lose):
    lose("given_up")


def test_a_free_ends_a_replay_that_follows_a_revocation(lose, backends):
    calls = lose("replay", env=backends.standin() | {"STANDIN_FAULT": "replay"})
    assert (calls("revoke"), calls("abort")) == (of_four("revoke"), of_four("abort"))


def test_the_alarm_releases_a_mesh_on_an_nccl_that_cannot_revoke(lose, backends):
    calls = lose("--nonblocking", "alarm", env=backends.standin("old_nccl"))
    assert calls("abort") == of_four("abort")


def test_the_trainer_finds_a_runtime_that_has_only_a_versioned_name(lose, backends, tmp_path):
    env = backends.standin()
    (tmp_path / "libcudart.so.13").symlink_to(env["MUSTER_CUDA_LIBRARY"])
    lose("loss_in_allreduce", env=env | {"MUSTER_CUDA_LIBRARY": None, "LD_LIBRARY_PATH": tmp_path})


@pytest.mark.parametrize("backend", ["store", "ucc"])
def test_the_alarm_releases_a_mesh_on_the_cpu(lose, backends, backend):
    lose("alarm", env=getattr(backends, backend)())


@pytest.mark.parametrize(
    ("library", "env", "shrinks"),
    [
        ("nccl", {}, 3),
        ("nccl", {"ABORT_FIRST": 1}, 0),
        ("nccl", {"STANDIN_FAULT": "tainted"}, 0),
        ("old_nccl", {}, 0),
    ],
)
def test_survivors_shrink_a_communicator(lose, backends, library, env, shrinks):
    calls = lose("shrink", env=backends.standin(library) | env)
    assert len(backends.calls("shrink")) == shrinks
    assert calls("abort") == of_four("abort")
    if shrinks == 0:  # An init would wait for a kernel that is stuck on the parent.
        log = backends.log()
        assert log.index("abort rank 0 of 4") < log.index("init rank 0 of 3")


@HANDLES
def test_a_shrink_that_nccl_refuses_on_one_survivor_uses_a_fresh_id(start_ranks, backends, flags):
    odd = {1: {"MUSTER_LEASE": 2}, 2: {"STANDIN_FAULT": "tainted"}}
    ranks = start_ranks(4, *flags, "shrink", env=backends.standin(), odd=odd)
    ranks.pop(1).finish(3)
    for rank in ranks:
        rank.finish()
    assert backends.calls("destroy") == [f"destroy rank {rank} of 3" for rank in range(3)]


def free(start_ranks, env):
    ranks = start_ranks(2, "free", env=env)
    for rank in ranks:
        rank.wait_for_output("freed", timeout=20)  # Less than a free's own limit.


def test_a_free_does_not_wait_for_a_cuda_graph(start_ranks, backends, tmp_path):
    free(start_ranks, backends.standin() | {"STANDIN_FAULT": "graph"})
    assert not backends.calls("destroy")
    (tmp_path / "graph").touch()
    wait_until(lambda: len(backends.calls("destroy")) == 2, "the handles to go with the graph")


def test_a_free_does_not_wait_for_a_member_that_has_aborted(start_ranks, backends):
    free(start_ranks, backends.standin() | {"ABORT_FIRST": 1})
    assert backends.calls("abort") == ["abort rank 0 of 2", "abort rank 1 of 2"]


def test_a_free_that_aborts_does_not_revoke_as_nccl_would_then_ignore_graphs(start_ranks, backends):
    free(start_ranks, backends.standin() | {"ABORT_FIRST": 1})
    assert not backends.calls("revoke")


def test_a_free_that_must_stop_pending_work_fails_every_ranks_health(start_ranks, backends):
    for rank in start_ranks(2, "unmatched", env=backends.standin()):
        rank.finish()


def test_a_handle_with_an_error_is_aborted_as_destroy_would_refuse(start_ranks, backends, tmp_path):
    fault = {"STANDIN_FAULT": "network", "THEN_TOUCH": tmp_path / "network"}
    free(start_ranks, backends.standin() | fault)
    assert backends.calls("abort") == ["abort rank 0 of 2", "abort rank 1 of 2"]


def test_an_id_that_no_peer_received_serves_the_next_try(start_ranks, backends):
    for rank in start_ranks(2, "retry", env=backends.standin()):
        rank.finish()
    assert backends.log() == ["id", "init rank 0 of 1", "abort rank 0 of 1"]  # Ended on leaving.
