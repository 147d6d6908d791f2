"""Unchanged MPI programs, on real MPICH and real Open MPI."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.launchers import lines, said
from support.mpi import compile_program, start_on_hosts, sums
from support.paths import ROOT


@pytest.fixture(scope="module", params=["mpich", "openmpi"])
def program(request, tmp_path_factory):
    return compile_program(f"mpicc.{request.param}", tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def open_mpi_program(tmp_path_factory):
    return compile_program("mpicc.openmpi", tmp_path_factory.mktemp("openmpi"))


def results(*launchers):
    return [line for line in lines(*launchers) if line.startswith("rank ")]


def test_a_program_that_links_mpi_is_one_world_on_two_hosts(launchers, network, program):
    nodes = start_on_hosts(launchers, network, (3, 2), program)
    assert lines(*(node.finish() for node in nodes)) == sums(3, 2)


def test_it_is_found_behind_a_wrapper_and_needs_the_flag_in_a_script(launchers, program):
    assert lines(launchers.run("--nproc-per-node=2", "nice", program)) == sums(2)
    assert lines(launchers.run("--nproc-per-node=2", "--mpi", script=f"cd /; {program}")) == sums(2)


def test_it_is_found_on_the_path_behind_a_wrapper(launchers, program):
    env = {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    assert lines(launchers.run("--nproc-per-node=2", *["nice"] * 6, program.name, env=env)) == sums(
        2
    )


@pytest.mark.parametrize("library", ["libplain.so", "libmpi_hidden.so"])
@pytest.mark.parametrize("compiler", ["mpicc.mpich", "mpicc.openmpi"])
def test_it_is_found_if_only_its_wrapper_finds_a_library(launchers, tmp_path, compiler, library):
    """The library stands between the program and MPI if it has MPI's name."""
    (folder := tmp_path / "lib").mkdir()
    source = ROOT / "tests/integration/mpi/program.c"
    is_mpi = library.startswith("libmpi")
    inside, outside = (source, os.devnull) if is_mpi else (os.devnull, source)
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-xc", inside, "-o", folder / library], check=True
    )
    link = "-xc", outside, "-o", tmp_path / "train", "-Wl,--no-as-needed", f"-L{folder}"
    subprocess.run(["cc" if is_mpi else compiler, *link, f"-l:{library}"], check=True)
    words = "env", f"LD_LIBRARY_PATH={folder}", tmp_path / "train"
    assert lines(launchers.run("--nproc-per-node=2", *words)) == sums(2)


def test_looking_for_mpi_does_not_run_a_static_program(launchers, tmp_path):
    source = '#include <stdio.h>\nint main(void) { return fputs("x", fopen("runs", "a")) < 0; }'
    subprocess.run(["cc", "-static", "-xc", "-", "-o", tmp_path / "train"], input=source.encode())
    launchers.run(tmp_path / "train")
    assert (launchers.folder / "runs").read_text() == "x"


def test_two_launchers_that_share_a_host_name_are_two_nodes(launchers, store, program):
    line = ("--nnodes=2", "--nproc-per-node=2", f"--rdzv-endpoint={store.addr}", "--rdzv-id=job")
    nodes = [launchers.start(*line, program) for _ in range(2)]
    assert lines(*(node.finish() for node in nodes)) == sums(2, 2)


def test_a_killed_rank_is_named_and_the_job_restarts(launchers, network, program):
    launchers.release("stall")
    nodes = start_on_hosts(launchers, network, (2, 2), "--max-restarts=1", program, "stall-once")
    victim = nodes[1].wait_for_output(r"stalls in process (\d+)")[1]
    shared = re.findall(r"/dev/shm/\S+$", Path(f"/proc/{victim}/maps").read_text(), re.MULTILINE)
    os.kill(int(victim), signal.SIGKILL)
    assert results(*(node.finish() for node in nodes)) == sums(2, 2)
    assert all("rank 3 (node1) was killed by SIGKILL" in node.err for node in nodes)
    launchers.wait_until_none_alive()
    assert [path for path in shared if os.path.exists(path)] == []


def test_a_spare_takes_the_place_of_a_lost_node(launchers, store, program):
    launchers.release("stall")
    line = ("--nnodes=2", "--max-restarts=1", f"--rdzv-endpoint={store.addr}", "--rdzv-id=job")
    first, second = (launchers.start(*line, program, "stall-once", host=host) for host in "ab")
    second.wait_for_output("stalls")
    spare = launchers.start(*line, program, "stall-once", host="c")
    store.wait_for_job("job", lambda job: job["waiting_count"] == 1)
    second.terminate()
    assert results(first.finish(), spare.finish()) == sums(1, 1)


def test_status_names_the_rank_that_has_not_called_mpi_init(launchers, store, program):
    line = ("--nnodes=2", "--nproc-per-node=2", f"--rdzv-endpoint={store.addr}", "--rdzv-id=job")
    script = f'[ "$RANK" != 2 ] || await go; exec {program}'
    nodes = [launchers.start(*line, "--mpi", script=script, host=host) for host in "ab"]
    job = store.wait_for_job("job", lambda job: (job["diagnosis"] or {}).get("ranks") == "2")
    assert re.match(r'barrier "MPI_Init".* for rank 2 \(b', job["diagnosis"]["summary"])
    launchers.release("go")
    assert lines(*(node.finish() for node in nodes)) == sums(2, 2)


@pytest.mark.parametrize(
    ("flags", "instead"), [((), "exit 0"), (("--hang-timeout=1",), "await go")]
)
def test_a_rank_that_never_calls_mpi_init_fails_the_job(launchers, program, flags, instead):
    script = f'[ "$RANK" != 0 ] || {instead}; exec {program}'
    job = launchers.run("--nproc-per-node=2", "--mpi", *flags, script=script, code=1)
    assert re.match(r"the job failed: rank 0 .*never reached MPI_Init", said(job)[0])


def test_mpi_abort_fails_the_job_with_its_code_and_rank(launchers, network, program):
    for node in start_on_hosts(launchers, network, (2, 2), program, "abort"):
        assert "the job failed: rank 3 (node1) called MPI_Abort with code 7" in node.finish(7).err


def test_an_exit_without_mpi_finalize_does_not_leave_the_others_hanging(launchers, program):
    job = launchers.run("--nproc-per-node=3", program, "return", host="a", code=1)
    assert "rank 2 (a) exited without calling MPI_Finalize" in job.err


@pytest.mark.parametrize(
    ("last", "code", "cause"),
    [
        ("exit 3", 3, "exited with code 3"),
        ("exec {} abort", 7, "called MPI_Abort with code 7"),
        ("{} return; exit 4", 4, "exited with code 4"),
    ],
    ids=["before MPI_Init", "abort", "after MPI_Init"],
)
def test_survivors_are_not_left_waiting_in_mpi(launchers, store, program, last, code, cause):
    line = ("--nnodes=2", "--keep-survivors", f"--rdzv-endpoint={store.addr}", "--rdzv-id=job")
    script = f'[ "$RANK" != 0 ] || exec {program}; {last.format(program)}'
    for node in [launchers.start(*line, "--mpi", script=script, host=host) for host in "ab"]:
        assert f"the job failed: rank 1 (b) {cause}" in node.finish(code).err


def test_survivors_run_on_after_mpi_finalize(launchers, program):
    script = f'{program}; if [ "$RANK" = 0 ]; then touch out; await go; else await out; exit 3; fi'
    job = launchers.start("--nproc-per-node=2", "--keep-survivors", "--mpi", script=script)
    job.wait_for_output("the survivors run on")
    launchers.release("go")
    assert lines(job.finish()) == sums(2)


def test_mpi_comm_spawn_is_refused_clearly(launchers, program):
    job = launchers.start("--nproc-per-node=2", program, "spawn").finish(code=None)
    assert "spawned" not in job.out
    assert "refused MPI_Comm_spawn of rank 1" in job.err or "spawn failed" in job.out


def test_the_variables_of_an_outer_launcher_do_not_mislead(launchers, program):
    outer = {"PMI_RANK": 9, "PMI_PORT": "localhost:1", "PMIX_NAMESPACE": "outer", "PMIX_RANK": 9}
    outer |= {"OMPI_MCA_ess": "singleton", "SLURM_NODELIST": "a", "SLURM_JOBID": os.getpid()}
    assert lines(launchers.run("--nproc-per-node=2", program, env=outer)) == sums(2)


def test_open_mpi_runs_under_an_outer_mpirun(launchers, open_mpi_program):
    outer = "mpirun.openmpi", "--allow-run-as-root", "-n", "1"
    assert lines(launchers.run("--nproc-per-node=2", open_mpi_program, via=outer)) == sums(2)


def test_open_mpi_gets_one_transport_key_and_the_user_s_settings(launchers, store):
    line = ("--nnodes=2", "--mpi=pmix", f"--rdzv-endpoint={store.addr}", "--rdzv-id=job")
    script = "echo $OMPI_MCA_orte_precondition_transports $OMPI_MCA_orte_abort_timeout"
    env = {"OMPI_MCA_orte_abort_timeout": 7}
    nodes = [launchers.start(*line, script=script, host=host, env=env) for host in "ab"]
    first, second = lines(*(node.finish() for node in nodes))
    assert first == second
    assert re.fullmatch("[0-9a-f]{16}-[0-9a-f]{16} 7", first)


def test_open_mpi_can_fetch_each_rank_s_data_on_demand(launchers, network, open_mpi_program):
    lazy = {"OMPI_MCA_pmix_base_async_modex": 1, "OMPI_MCA_pmix_base_collect_data": 0}
    nodes = start_on_hosts(launchers, network, (2, 2), open_mpi_program, env=lazy)
    assert lines(*(node.finish() for node in nodes)) == sums(2, 2)


@pytest.mark.parametrize("words", [(), ("--mpi", "sh", "-c")])
def test_open_mpi_without_libpmix_never_passes_as_worlds_of_one(launchers, open_mpi_program, words):
    absent = {"MUSTER_PMIX_LIBRARY": "/nowhere/libpmix.so.2"}
    job = launchers.run("--nproc-per-node=2", *words, open_mpi_program, env=absent, code=1)
    assert "cannot load libpmix" in job.err
    assert "the job failed" in job.err


def test_a_program_that_only_links_open_mpi_needs_no_libpmix(launchers, open_mpi_program):
    absent = {"MUSTER_PMIX_LIBRARY": "/nowhere/libpmix.so.2"}
    job = launchers.run("--nproc-per-node=2", open_mpi_program, "no-init", env=absent)
    assert lines(job) == ["ran without MPI"] * 2


def test_the_death_of_the_pmix_server_fails_the_job(launchers, open_mpi_program):
    launchers.release("stall")
    job = launchers.start(open_mpi_program, "stall-once")
    worker = job.wait_for_output(r"stalls in process (\d+)")[1]
    shared = re.search(r"/dev/shm/muster-pmix-\w+", Path(f"/proc/{worker}/environ").read_text())[0]
    assert os.path.exists(shared)
    os.kill(launchers.pid_of("muster-pmix"), signal.SIGKILL)
    assert "the process that runs libpmix, has died" in job.finish(1).err
    assert not os.path.exists(shared)


@pytest.mark.parametrize("flags", [(), ("--mpi=no",)])
def test_other_jobs_see_none_of_mpi_s_variables(launchers, flags):
    script = launchers.write("train.py", "import os; print(*os.environ, sep='\\n')")
    names = lines(launchers.run("--nproc-per-node=2", *flags, script))
    assert "WORLD_SIZE" in names
    assert [name for name in names if re.match("PMI|OMPI|MPI", name)] == []


def test_flags_that_cannot_serve_mpi_are_refused(launchers, program):
    assert "--mpi=no" in launchers.run("--restart-scope=rank", program, code=2).err
    assert "pmi, pmix, no" in launchers.run("--mpi=pmi2", program, code=2).err


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        ("cmd=init pmi_version=2", "refused PMI version 2"),
        ("GET / HTTP/1.1", "no request of PMI-1"),
        (f"cmd=put key=k value={'v' * 1024}", "and a value 1023"),
    ],
    ids=["PMI-2", "not PMI", "long value"],
)
def test_what_pmi_cannot_serve_is_explained(launchers, request_, complaint):
    script = f"echo '{request_}' >&$PMI_FD; read -r reply <&$PMI_FD; true"
    assert complaint in launchers.run("--mpi=pmi", "bash", "-c", script).err


def test_our_declarations_agree_with_the_header_of_libpmix():
    flags = subprocess.run(["pkg-config", "--cflags", "pmix"], capture_output=True, text=True)
    if flags.returncode != 0:
        pytest.skip("libpmix's header is not installed")
    source = Path(__file__).with_name("abi_pmix.c")
    command = ["cc", "-fsyntax-only", f"-I{ROOT}/client", *flags.stdout.split(), source]
    assert subprocess.run(command).returncode == 0
