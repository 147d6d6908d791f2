"""Flags, the program, and what workers find in their environment."""

import os
import re
import shutil
import socket
import string
import sys

import pytest

from support import BUILD, program
from support.launchers import lines, said
from support.standins import StoppedClock
from support.waiting import wait_until

PRINT_ARGUMENTS = """
import sys
sys.stdout.write(f"{sys.stdout.write_through} {' '.join(sys.argv[1:])}\\n")
"""
PYTHON = {"PYTHON_EXEC": sys.executable}


def gpus(count):
    return {"LD_LIBRARY_PATH": BUILD / "tests/lib/gpu_driver", "STANDIN_GPUS": count}


def test_workers_get_the_environment_of_torchrun(launchers):
    flags = ("--nproc-per-node=2", "--rdzv-id=run7", "--role=trainer", "--max-restarts=3")
    launchers.run(*flags, script="env >env$RANK", env={"OMP_NUM_THREADS": None})
    seen = dict(re.findall(r"^(\w+)=(.*)$", (launchers.folder / "env1").read_text(), re.MULTILINE))
    expected = {
        "RANK": "1",
        "WORLD_SIZE": "2",
        "LOCAL_RANK": "1",
        "LOCAL_WORLD_SIZE": "2",
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "trainer",
        "ROLE_RANK": "1",
        "ROLE_WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "TORCHELASTIC_RUN_ID": "run7",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "3",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
        "OMP_NUM_THREADS": "1",
        "INFINI_RUN_ID": "run7",
        "MUSTER_JOB": "run7",
    }
    assert {name: seen.get(name) for name in expected} == expected
    assert seen["TORCHELASTIC_ERROR_FILE"].endswith("/attempt_0/1/error.json")
    assert int(seen["MASTER_PORT"]) > 0


def test_a_clean_run_is_silent_and_leaves_nothing(launchers):
    script = "ls /proc/$$/fd | xargs; exec grep -E 'SigBlk' /proc/self/status"
    run = launchers.run("--nproc-per-node=1", script=script)
    assert run.err == ""
    assert set(run.out.splitlines()[0].split()) <= {"0", "1", "2", "3"}  # 3 is the shell's pipe.
    assert run.out.split()[-1] == "0" * 16
    scratch = launchers.run(script="echo $TORCHELASTIC_ERROR_FILE").out.partition("/attempt_")[0]
    assert not os.path.exists(scratch)
    assert launchers.alive() == {}


@pytest.mark.parametrize(
    ("words", "env"),
    [
        (["--nproc-per-node", "3"], {}),
        (["--nproc_per_node=3", "--"], {}),
        (["--nproc=3", "--standalone", "--nnodes=1:4"], {}),
        (["--rdzv_backend=c10d", "--rdzv_endpoint=localhost:0", "--nproc_per_node=3"], {}),
        ([], {"PET_NPROC_PER_NODE": 3, "PET_NO_PYTHON": 1, "PET_MODULE": 0}),
        (["--nproc-per-node=3"], {"PET_NPROC_PER_NODE": "nonsense"}),
        (["--nproc-per-node=gpu"], gpus(3)),
        (["--nproc-per-node=auto"], gpus(3)),
        (["--nproc-per-node=xpu"], gpus(1) | {"STANDIN_XPUS": 3}),
        (["--nproc-per-node=auto"], gpus(0) | {"STANDIN_XPUS": 3}),
    ],
)
def test_ways_to_ask_for_three_workers(launchers, words, env):
    assert lines(launchers.run(*words, script="echo $RANK", env=env)) == ["0", "1", "2"]


@pytest.mark.parametrize("word", ["cpu", "auto"])
def test_one_worker_per_cpu(launchers, word):
    run = launchers.run(f"--nproc-per-node={word}", script="echo x", env=gpus(0))
    assert len(lines(run)) == len(os.sched_getaffinity(0))


def test_a_low_limit_on_files_is_the_workers_and_not_the_launcher_s(launchers):
    limited = ["sh", "-c", 'ulimit -Sn 64; exec "$@"', "sh"]
    run = launchers.run("--nproc-per-node=70", script="ulimit -Sn", via=limited)
    assert lines(run) == ["64"] * 70


@pytest.mark.parametrize(
    "words",
    [["train.py"], ["-m", "train"], ["--run-path", "train.py"], ["bare"], ["./tool"], ["app"]],
)
def test_python_programs_run_unbuffered_with_their_arguments(launchers, words):
    (launchers.folder / "app").mkdir()
    for name in ("train.py", "bare", "app/__main__.py"):
        launchers.write(name, PRINT_ARGUMENTS)
    launchers.write("tool", "#!/nowhere/python\n" + PRINT_ARGUMENTS, 0o755)
    arguments = ("--nnodes", "r${local_rank}", "$HOME;*")
    run = launchers.run("--nproc-per-node=2", *words, *arguments, env=PYTHON)
    assert lines(run) == ["True --nnodes r0 $HOME;*", "True --nnodes r1 $HOME;*"]


def test_run_path_runs_a_script_as_runpy_does(launchers):
    (launchers.folder / "sub").mkdir()
    source = (
        "import multiprocessing, sys\n"
        "assert multiprocessing.get_start_method() == 'spawn'\n"
        "assert sys.modules['__main__'].__dict__ is globals()\n"
        "print(sys.argv, sys.path[0], __name__, __file__, repr(__package__), __loader__)"
    )
    launchers.write("sub/train.py", source)
    launchers.write("runpy.py", "raise SystemExit('the working folder is in sys.path')")
    run = launchers.run("--run-path", "-m", "--no-python", "sub/train.py", "-c", env=PYTHON)
    beside_python = os.path.dirname(sys.executable)
    assert run.out == f"['sub/train.py', '-c'] {beside_python} __main__ sub/train.py '' None\n"


def test_a_prefix_is_a_python_template(launchers):
    prefix = "$rank ${rank}s $ranks $$rank $$$rank ${rank $role_name.$hostname/$local_rank $ "
    env = {"PET_LOG_LINE_PREFIX_TEMPLATE": prefix}
    run = launchers.run("--tee=1", "--log-dir=logs", "echo", "x", env=env, host="n1")
    macros = {"rank": 0, "local_rank": 0, "role_name": "default", "hostname": "n1"}
    assert run.out == string.Template(prefix).safe_substitute(macros) + "x\n"


def test_other_programs_need_no_flag(launchers):
    launchers.write("go", "#!/bin/sh\necho shell $1", 0o755)
    launchers.write("odd.py", "#!/bin/sh\necho forced", 0o755)
    assert launchers.run("./go", "a").out == "shell a\n"
    assert launchers.run("echo", "b").out == "b\n"
    assert launchers.run("--no-python", "./odd.py").out == "forced\n"


@pytest.mark.parametrize(
    ("words", "code", "expected"),
    [
        ([], 2, "no program"),
        (["--frobnicate", "true"], 2, '"--frobnicate" is not a flag'),
        (["--rdzv=1", "true"], 2, "short for several"),
        (["--nnodes"], 2, "--nnodes needs a value"),
        (["--rdzv_id", "--nproc_per_node=2", "true"], 2, "--rdzv-id needs a value"),
        (["--role", "--", "true"], 2, "--role needs a value"),
        (["-mx", "true"], 2, '"-mx" is not a flag'),
        (["--nnodes=2", "--master-addr=", "true"], 2, "--master-addr is empty"),
        (["--standalone=1", "true"], 2, "--standalone takes no value"),
        (["--nnodes=4:2", "true"], 2, "--nnodes: "),
        (["--nnodes=\x1b[2J\n", "true"], 2, r'"\x1b[2J\n" is not a whole number'),
        (["--nnodes=2", "true"], 2, "--rdzv-endpoint"),
        (["--nnodes=2", "--rdzv-endpoint=localhost:0", "true"], 2, "other than 0"),
        (["--nnodes=2", "--standalone", "true"], 2, "--standalone runs on one node"),
        (["--node-rank=1", "--master-port=0", "true"], 2, "out of range for 1 node"),
        (["--nproc-per-node=0", "true"], 2, "--nproc-per-node: "),
        (["--nproc-per-node=gpu", "true"], 2, "GPU is visible"),
        (["--nproc-per-node=xpu", "true"], 2, "no Intel GPU"),
        (["--max-restarts=-1", "true"], 2, "--max-restarts: "),
        (["--rdzv-backend=etcd-v2", "true"], 2, "not at etcd"),
        (["--rdzv-endpoint=a b:1", "true"], 2, "--rdzv-endpoint: "),
        (["--rdzv-conf=join_timeout", "true"], 2, "KEY=VALUE"),
        (["--rdzv-conf=is_host=maybe", "true"], 2, "is_host: "),
        (["--rdzv-id=" + "x" * 256, "true"], 2, "too long"),
        (["--tee=4", "true"], 2, "--tee: "),
        (["--local-ranks-filter=a", "true"], 2, "--local-ranks-filter: "),
        (["--signals-to-handle=SIGKILL", "true"], 2, "SIGKILL cannot be forwarded"),
        (["--numa-binding=tight", "true"], 2, "core-complex"),
        (["--numa-binding=exclusive", "--nproc-per-node=1024", "true"], 2, "to themselves"),
        (["--logs-specs=mine", "true"], 2, "plug-ins"),
        (["--per-task", "true"], 2, "srun or mpirun"),
        (["-m", "--no-python", "x"], 2, "--module does not go with"),
        (["missing.py"], 127, '"missing.py"'),
        (["./missing"], 127, '"./missing": no such file'),
        (["./plain"], 126, "chmod +x"),
        (["plain"], 127, "put ./ before it"),
        (["/"], 126, "directory"),
        (["--nproc-per-node=4", "./orphan"], 127, "check its #! line"),
        (["--log-dir=plain/logs", "true"], 1, "give another --log-dir"),
    ],
)
def test_bad_input_gets_one_message(launchers, words, code, expected):
    launchers.write("plain", "#!/bin/sh\n")
    launchers.write("orphan", "#!/nowhere/sh\n", 0o755)
    run = launchers.run(*words, code=code, env=gpus(0))
    assert len(said(run)) == 1
    assert expected in run.err
    assert launchers.alive() == {}


@pytest.mark.parametrize("value", ["x", "0"])
def test_a_bad_default_names_its_variable(launchers, value):
    assert "PET_NNODES: " in launchers.run("true", env={"PET_NNODES": value}, code=2).err


def test_own_flags_may_be_shortened_where_torchrun_has_no_use_for_it(launchers):
    assert "--no-hook takes no value" in launchers.run("--no-h=1", code=2).err
    assert "--master-allow needs a value" in launchers.run("--master-al", code=2).err
    assert "--master needs a value" in launchers.run("--master", code=2).err


@pytest.mark.parametrize(
    ("flags", "env", "time"),
    [
        ([], {}, "15 min"),
        (["--rdzv-backend=c10d"], {}, "10 min"),
        ([], {"MUSTER_TIMEOUT": "10m"}, "10 min"),
        (["--rdzv-conf=timeout=720"], {"MUSTER_TIMEOUT": "10m"}, "12 min"),
    ],
)
def test_how_long_a_node_waits_to_join(launchers, flags, env, time):
    clock = StoppedClock(launchers.folder / "clock")
    with socket.socket() as taken:  # No store listens there, and none can be started.
        taken.bind(("127.0.0.1", 0))
        line = ("--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{taken.getsockname()[1]}", *flags)
        node = launchers.start(*line, "true", env=clock.env | env)

        def gave_up():
            clock.advance(3600 * 1000)
            return node.poll() is not None

        wait_until(gave_up, "the launcher to give up")
    assert f"no store was found in {time}" in node.finish(code=1).err


@pytest.mark.parametrize(
    "flag",
    [
        "--monitor-interval=0.1",
        "--exit_barrier_timeout=600",
        "--start-method=fork",
        "--event-log-handler=console",
        "--rdzv-conf=read_timeout=5",
        "--duplicate-stdout-filters=x",
    ],
)
def test_a_flag_without_effect_gets_a_note(launchers, flag):
    (note,) = said(launchers.run(flag, "true"))
    assert "no effect" in note


def test_the_version(launchers):
    assert re.fullmatch(r"muster-run \d+\.\d+\.\d+\n", launchers.run("--version").out)


def test_virtual_local_rank_leaves_each_worker_one_device(launchers):
    def run(visible, code=0):
        flags = ("--nproc-per-node=2", "--virtual-local-rank")
        script = "echo $RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES"
        return launchers.run(
            *flags, script=script, env={"CUDA_VISIBLE_DEVICES": visible}, code=code
        )

    assert lines(run(None)) == ["0 0 0", "1 0 1"]
    assert lines(run("5, GPU-7,2")) == ["0 0 5", "1 0 GPU-7"]
    assert "has 1 device for 2 workers" in run("5", code=2).err


def test_virtual_local_rank_follows_the_variable_that_rocm_prefers(launchers):
    script = "echo $HIP_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES"
    env = {"HIP_VISIBLE_DEVICES": "4,6", "CUDA_VISIBLE_DEVICES": "0"}
    run = launchers.run("--nproc-per-node=2", "--virtual-local-rank", script=script, env=env)
    assert lines(run) == ["4 4", "6 6"]


@pytest.mark.parametrize(
    ("mode", "layout", "apart"),
    [
        ("node", "pack:2 numa:1 core:1 pu:1", True),
        ("node", "pack:1 numa:1 core:2 pu:1", False),
        ("socket", "pack:1 numa:2 core:1 pu:1", False),
        ("socket", "pack:2 numa:1 core:1 pu:1", True),
        ("exclusive", "pack:1 numa:1 core:2 pu:1", True),
        ("core-complex", "pack:1 numa:1 l3:2 core:1 pu:1", True),
    ],
)
def test_numa_binding_on_a_stand_in_machine(launchers, mode, layout, apart):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    env = {"HWLOC_SYNTHETIC": f"{layout}(indexes={cpus[0]},{cpus[1]})", **gpus(2)}
    source = "import os; print(sorted(os.sched_getaffinity(0)))"
    flags = ("--nproc-per-node=2", f"--numa-binding={mode}", "--log-dir=/dev/null", "--tee=1")
    run = launchers.run(*flags, sys.executable, "-c", source, env=env)
    assert lines(run) == [f"[default{rank}]:{[cpus[rank]] if apart else cpus}" for rank in range(2)]


def test_a_task_that_is_bound_already_keeps_all_its_cores(launchers):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    flags = "--per-task", "--numa-binding=exclusive", f"--master-port={launchers.reserve_port()}"
    source = "import os; print(*os.sched_getaffinity(0))"
    tasks = []
    for rank, cpu in enumerate(cpus):
        place = {"RANK": rank, "LOCAL_RANK": rank, "SIZE": 2, "LOCAL_SIZE": 2}
        env = {f"OMPI_COMM_WORLD_{name}": value for name, value in place.items()}
        words = *flags, "--master-addr=127.0.0.1", sys.executable, "-c", source
        tasks.append(launchers.start(*words, env=env, via=("taskset", "-c", str(cpu))))
    assert [task.finish().out for task in tasks] == [f"{cpu}\n" for cpu in cpus]


def test_an_infini_run_line_forms_a_world_of_threads(launchers):
    line = f"--nnodes=2 --nproc_per_node=2 --rdzv_endpoint=127.0.0.1:{launchers.reserve_port()}"
    words = [*line.split(), "--rdzv_id", "llama"]
    worker = program("threaded_worker")
    nodes = [launchers.start(*words, f"--node_rank={rank}", worker) for rank in range(2)]
    for rank, node in enumerate(nodes):
        assert lines(node.finish()) == [
            f"rank {4 * rank + i} of 8, local rank {i} of 4, node {rank} of 2" for i in range(4)
        ]


def start_tasks(launchers, *words, pmi=False, **options):
    """Four tasks on two hosts, with the variables that srun sets."""
    step = {
        "SLURM_JOB_ID": 77,
        "SLURM_STEP_ID": 0,
        "SLURM_NTASKS": 4,
        "SLURM_STEP_NUM_TASKS": 4,
        "SLURM_STEP_NUM_NODES": 2,
        "SLURM_STEP_TASKS_PER_NODE": "2(x2)",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": launchers.reserve_port(),
    }
    tasks = []
    for rank in range(4):
        env = {**step, "SLURM_PROCID": rank, "SLURM_LOCALID": rank % 2, "SLURM_NODEID": rank // 2}
        env |= {"PMI_RANK": rank, "PMI_SIZE": 4} if pmi else {}
        tasks.append(
            launchers.start("--per-task", *words, env=env, host=f"n{rank // 2}", **options)
        )
    return [task.finish() for task in tasks]


@pytest.mark.parametrize("pmi", [False, True])
def test_each_task_of_srun_gets_its_place_and_the_same_port(launchers, pmi):
    script = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK $GROUP_WORLD_SIZE"
    tasks = start_tasks(launchers, pmi=pmi, script=f"{script}; echo $MASTER_PORT >&2")
    assert [task.out for task in tasks] == [f"{r} 4 {r % 2} 2 {r // 2} 2\n" for r in range(4)]
    assert len({re.search(r"^\d+$", task.err, re.MULTILINE)[0] for task in tasks}) == 1


def test_each_task_of_mpirun_gets_its_place(launchers):
    if shutil.which("mpirun") is None:
        pytest.skip("Open MPI is not installed")
    mpirun = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 3)
    flags = ("--per-task", f"--rdzv-endpoint=127.0.0.1:{launchers.reserve_port()}")
    script = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_WORLD_SIZE"
    run = launchers.run(*flags, script=script, via=mpirun)
    assert lines(run) == [f"{rank} 3 {rank} 3 1" for rank in range(3)]


def test_the_library_sees_a_task_s_place_on_its_host(launchers):
    assert lines(*start_tasks(launchers, program("threaded_worker"))) == [
        f"rank {rank} of 8, local rank {rank % 4} of 4, node {rank // 4} of 2" for rank in range(8)
    ]


def test_rank_0_can_host_at_the_master_s_address(launchers):
    launchers.write(
        "meet.py",
        """
import os, socket, time
assert os.environ["TORCHELASTIC_USE_AGENT_STORE"] == "False"
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    with socket.create_server(master) as server:
        print(server.accept()[0].recv(9).decode())
else:
    while (client := socket.socket()).connect_ex(master) != 0:
        time.sleep(0.02)
    client.send(b"hello")
""",
    )
    port = launchers.reserve_port()
    flags = ("--nnodes=2", "--master=rank0", "--master-addr=127.0.0.1", f"--master-port={port}")
    nodes = [launchers.start(*flags, f"--node-rank={i}", "meet.py", env=PYTHON) for i in range(2)]
    assert [node.finish().out for node in nodes] == ["hello\n", ""]


def test_jobs_whose_rank_0_has_yet_to_bind_get_different_ports(launchers):
    wanted = launchers.reserve_port()
    flags = ("--master=rank0", f"--master-port={wanted}")
    jobs = [launchers.start(*flags, script="echo $MASTER_PORT; await go") for _ in range(4)]
    ports = {int(job.wait_for_output(r"^\d+$")[0]) for job in jobs}
    assert len(ports) == 4
    assert wanted in ports
