"""Communicators in processes of their own: on the real CPU libraries, and on NCCL's stand-in."""

import os
import re
import shutil
from pathlib import Path

import pytest

from support import BUILD, ROOT, wait_until

CPU_BACKENDS = ["store", "ucc", pytest.param("xccl", marks=pytest.mark.oneccl)]
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def outputs(ranks):
    return [rank.finish().out for rank in ranks]


def cuda_file(pattern):
    return next(CUDA.glob(pattern), None) or pytest.skip(f"there is no {pattern} in {CUDA}")


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_sums_are_right_on_every_axis(start_ranks, backends, backend):
    assert "passed: axes" in outputs(start_ranks(8, "axes", env=getattr(backends, backend)()))[0]


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_operations_split_children_and_pairs(start_ranks, backends, backend):
    ranks = start_ranks(4, "operations", "splits", "pairs", env=getattr(backends, backend)())
    assert "passed: pairs" in outputs(ranks)[0]


def test_ucc_is_replaced_after_a_timeout_and_an_abort(start_ranks, backends):
    assert "passed: abort" in outputs(start_ranks(2, "abort", env=backends.ucc()))[0]


@pytest.mark.parametrize(
    ("library", "init", "splits"), [("nccl", "scalable2", 3), ("old_nccl", "init", 0)]
)
def test_optional_calls_are_used_or_done_without(start_ranks, backends, library, init, splits):
    outputs(start_ranks(4, "--ranks-per-id=3", "splits", env=backends.standin(library)))
    assert [f"{init} rank {rank} of 4" for rank in range(4)] == [
        line for line in backends.calls(init) if line.endswith("of 4")
    ]
    assert len(backends.calls("split")) == splits
    assert len(backends.calls("destroy")) == 4 + 3 + 3
    assert not backends.calls("abort")


def test_one_old_library_makes_a_split_use_fresh_ids(start_ranks, backends):
    odd = {2: backends.standin("old_nccl")}
    outputs(start_ranks(4, "splits", env=backends.standin(), odd=odd))
    assert not backends.calls("split")


def test_an_nccl_config_is_passed_on(start_ranks, backends):
    assert "MUSTER_OK" in outputs(start_ranks(2, "handles", env=backends.standin()))[0]
    assert len(backends.calls("config21401")) == 2


def test_xccl_on_gpus_splits_but_has_no_portable_operations(start_ranks, backends):
    env = backends.standin() | {"MUSTER_BACKEND": "xccl"}
    for output in outputs(start_ranks(4, "handles", env=env)):
        assert re.search("MUSTER_UNSUPPORTED.*muster_comm_xccl", output)
    assert len(backends.calls("split")) == 4


def test_xccl_is_not_asked_for_a_gpu_that_is_not_there(start_ranks, backends):
    two_gpus = {"LD_LIBRARY_PATH": BUILD / "tests/lib/gpu_driver", "STANDIN_XPUS": 1}
    env = backends.standin() | {"MUSTER_BACKEND": "xccl", "ZE_AFFINITY_MASK": None}
    first, last = outputs(start_ranks(2, "--device=2", "report", env=env, odd={1: two_gpus}))
    assert re.match("MUSTER_INVALID.*there is no GPU 2; this process sees 2", last)
    assert first.startswith("MUSTER_PEER_FAILED, blaming [1]")


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, ["nccl on device 0", "nccl on device 1"]),
        ({"STANDIN_GPUS": 1}, ["store on device -1"] * 2),
        (
            {"STANDIN_GPUS": 1, "NCCL_MULTI_RANK_GPU_ENABLE": 1},
            ["nccl on device 0", "nccl on device 0"],
        ),
    ],
)
def test_auto_takes_nccl_where_there_are_enough_gpus(start_ranks, backends, env, expected):
    absent = dict.fromkeys(("MUSTER_XCCL_LIBRARY", "MUSTER_UCC_LIBRARY"), "/nonexistent")
    unset = {"MUSTER_BACKEND": None, "CUDA_VISIBLE_DEVICES": None}
    ranks = start_ranks(2, "report", env=backends.standin() | absent | unset | env)
    assert [output.splitlines()[0] for output in outputs(ranks)] == expected


def test_ranks_that_choose_different_backends_are_told(start_ranks, backends):
    for output in outputs(
        start_ranks(2, "report", env=backends.standin(), odd={1: backends.store()})
    ):
        assert "MUSTER_MISMATCH" in output
        assert "nccl" in output
        assert "store" in output


@pytest.mark.parametrize(
    ("trouble", "status", "cause"),
    [
        ({"MUSTER_NCCL_LIBRARY": "/nonexistent"}, "UNSUPPORTED", "cannot load NCCL (/nonexistent"),
        ({"MUSTER_NCCL_LIBRARY": "libm.so.6"}, "UNSUPPORTED", "this NCCL has no ncclAllReduce"),
        ({"STANDIN_GPUS": 0}, "UNSUPPORTED", "CUDA finds none"),
        ({"STANDIN_GPUS": 2}, "UNSUPPORTED", "local rank 3 has no GPU"),
        ({"NCCL_COMM_ID": "127.0.0.1:1"}, "INVALID", "NCCL_COMM_ID"),
        ({"MUSTER_BACKEND": "mpi"}, "INVALID", 'MUSTER_BACKEND: there is no backend "mpi"'),
        ({"STANDIN_FAULT": "fail"}, "BACKEND_FAILED", "NCCL's init failed: the stand-in's error"),
    ],
)
def test_one_ranks_trouble_leaves_no_peer_waiting(start_ranks, backends, trouble, status, cause):
    *peers, own = outputs(start_ranks(4, "report", env=backends.standin(), odd={3: trouble}))
    assert own.startswith(f"MUSTER_{status}")
    for output in peers:
        assert output.startswith("MUSTER_PEER_FAILED, blaming [3]")
    assert all(cause in output for output in (own, *peers))


def test_a_failure_inside_ucc_leaves_no_peer_waiting(start_ranks, backends):
    ranks = start_ranks(4, "report", env=backends.ucc(), odd={3: {"UCC_CLS": "nonsense"}})
    for output in outputs(ranks):
        assert "UCC failed to make a context" in output


def test_ucc_works_over_tcp(start_ranks, backends):
    env = backends.ucc() | {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
    ranks = start_ranks(4, "axes", "operations", "splits", "pairs", env=env)
    assert not re.search("ERROR|WARN", "".join(outputs(ranks)))


def test_ucc_without_a_transport_fails_instead_of_giving_wrong_sums(start_ranks, backends):
    for output in outputs(start_ranks(2, "report", env=backends.ucc() | {"UCX_TLS": "self"})):
        assert re.search("^MUSTER_(BACKEND|PEER_FAILED).*UCC", output, re.M)


def test_two_ranks_on_one_gpu_are_named_before_init(start_ranks, backends):
    odd = {rank: {"MUSTER_HOST": "crowded", "STANDIN_GPUS": 1} for rank in (2, 3)}
    reports = outputs(start_ranks(4, "--nonblocking", "report", env=backends.standin(), odd=odd))
    assert all("ranks 2-3 on crowded use the same GPU" in report for report in reports)
    assert reports[2].startswith("MUSTER_CONFLICT, blaming [2,3]")
    entered = [line for line in backends.calls("init") if line.endswith("of 2")]
    assert entered == ["init rank 0 of 2"] * 2  # Ranks 0 and 1, along dp.


def test_the_self_check_catches_a_wrong_sum(start_ranks, backends):
    ranks = start_ranks(2, "report", env=backends.standin() | {"STANDIN_FAULT": "miscount"})
    assert all(
        re.search("MUSTER_BACKEND_FAILED.*the sum 4 .* 3 is right", out) for out in outputs(ranks)
    )


def test_the_rank_that_owes_an_id_is_named_with_its_group(start_ranks, backends):
    start_ranks(4, "idle", env={}, only=[2])
    ranks = start_ranks(4, "--wait=3000", "report", env=backends.standin(), only=[0, 1, 3])
    for output in outputs(ranks):
        assert output.startswith("MUSTER_TIMEOUT, blaming [2]")
        assert "rank 2 owes the nccl id of group tp[1]" in output
    assert set(backends.calls("init")) == {"init rank 0 of 1"}  # Those end the unused ids.


@pytest.fixture
def hung_init(start_ranks, backends):
    """Two ranks, of which the second hangs in NCCL's init, and the first has little patience."""
    env = backends.standin()
    return [
        *start_ranks(2, "--wait=2000", "report", env=env, only=[0]),
        *start_ranks(2, "report", env=env | {"STANDIN_FAULT": "hang"}, only=[1]),
    ]


def test_a_blocking_init_that_hangs_ends_at_the_first_deadline_and_blames_nobody(hung_init):
    for output in outputs(hung_init):
        assert output.startswith("MUSTER_TIMEOUT, blaming []")
        assert re.search(r'timed out .* opening nccl for group "[dt]p\[', output)


def test_the_deadline_of_an_init_holds_without_the_store(hung_init, backends, store):
    wait_until(lambda: len(backends.calls("init")) >= 2, "both to be in an init")
    store.kill()
    hung_init[0].wait_for_output("blaming", timeout=30)  # Less than the default timeout.


@pytest.mark.parametrize("backend", ["nccl", "xccl"])
def test_a_library_split_that_lacks_a_member_is_refused(start_ranks, backends, backend):
    ranks = start_ranks(4, "stray", env=backends.standin() | {"MUSTER_BACKEND": backend})
    assert re.match("MUSTER_MISMATCH.*has 2 members but the library counts 1", outputs(ranks)[1])


@pytest.mark.gpu
def test_the_real_cuda_runtime_says_why_it_has_no_device(start_ranks):
    env = {
        "MUSTER_BACKEND": "nccl",
        "MUSTER_NCCL_LIBRARY": cuda_file("lib*/libnccl.so.2"),
        "MUSTER_CUDA_LIBRARY": cuda_file("lib*/libcudart.so"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    for output in outputs(start_ranks(2, "report", env=env)):
        assert re.search(r"MUSTER_UNSUPPORTED.*CUDA finds none \(.*(driver|device)", output)


@pytest.mark.gpu
def test_the_real_nccl_gains_no_socket_from_opens_that_time_out(start_ranks, backends):
    real = {"MUSTER_NCCL_LIBRARY": cuda_file("lib*/libnccl.so.2"), "NCCL_SOCKET_IFNAME": "lo"}
    output = outputs(start_ranks(2, "retry", env=backends.standin() | real))[0]
    counts = re.findall(r"(\d+) files", output)
    assert len(counts) == 5
    assert len(set(counts)) == 1


@pytest.mark.gpu
def test_the_real_nccl_makes_ids_and_fails_cleanly_without_a_device(start_ranks, backends):
    env = backends.standin() | {
        "MUSTER_NCCL_LIBRARY": cuda_file("lib*/libnccl.so.2"),
        "CUDA_VISIBLE_DEVICES": "",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    for output in outputs(start_ranks(2, "report", env=env)):
        assert "NCCL's init failed: unhandled cuda error" in output


def compile_only(processes, compiler, *words):
    assert shutil.which(compiler), f"{compiler} is missing"
    paths = [
        f"-I{ROOT / folder}" for folder in (".", "client", "client/include", "build/generated")
    ]
    processes.run(compiler, "-D_GNU_SOURCE", "-Wall", "-Werror", "-fsyntax-only", *paths, *words)


def test_our_declarations_agree_with_the_header_of_ucc(processes, backends):
    headers = backends.ucc()["MUSTER_UCC_LIBRARY"].parents[1] / "include"
    compile_only(processes, "cc", "-isystem", headers, Path(__file__).with_name("abi_ucc.c"))


@pytest.mark.gpu
def test_our_declarations_agree_with_the_header_of_nccl(processes):
    headers = cuda_file("include/nccl.h").parent
    compile_only(processes, "cc", "-isystem", headers, Path(__file__).with_name("abi_nccl.c"))


@pytest.mark.gpu
@pytest.mark.parametrize("compiler", [("cc", "-xc", "-std=c11"), ("c++", "-xc++")])
@pytest.mark.parametrize("order", [("nccl.h", "muster/muster.h"), ("muster/muster.h", "nccl.h")])
def test_the_header_mixes_with_that_of_nccl(processes, tmp_path, compiler, order):
    source = tmp_path / "source"
    source.write_text(
        "".join(f"#include <{header}>\n" for header in order)
        + 'ncclComm_t tp(muster_mesh *m) { return muster_comm_nccl(muster_mesh_comm(m, "tp")); }\n'
    )
    compile_only(processes, *compiler, "-isystem", cuda_file("include/nccl.h").parent, source)
