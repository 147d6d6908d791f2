"""Every fenced block of the manual is taken from its page and run, or NOT_RUN says why not."""

import ast
import json
import re
import socket
import subprocess

import pytest

import muster
from support import BUILD, PATIENCE, ROOT, outcomes, stuck, wire
from support.installed import installed
from support.manual import PAGES, block, blocks

# A block is known by its page and some of its words. Each reason names what comes closest.
NOT_RUN = {
    ("README.md", "./dev test"): "it runs this suite; test_mesh_programs.py runs the demo",
    ("docs/installing.md", "find_package"): "a fragment; test_install.py builds such a project",
    ("docs/installing.md", "apt-get install"): "changes the system; see ./dev campaign packages",
    ("docs/pytorch.md", "device_mesh("): "test_bridge.py runs it, in ranks that have torch loaded",
    ("docs/clusters.md", "srun"): "needs Slurm; long_slurm.py runs task-per-gpu.sbatch",
    ("docs/clusters.md", "--hostfile"): "needs sshd; long_hostfile.py runs such lines",
    ("docs/clusters.md", "sbatch"): "needs Slurm; long_slurm.py submits that script",
    ("docs/clusters.md", "docker build"): "needs a container engine; see ./dev campaign packages",
    ("docs/clusters.md", "helm install"): "needs a cluster; long_helm.py takes the same steps",
    ("docs/operations.md", "systemctl enable"): "needs systemd; see ./dev campaign systemd",
    ("docs/operations.md", "[Service]"): "a fragment of a unit, which needs systemd",
}
RUN = set()

# A build of PyTorch for CUDA must not meet the stand-in for the driver.
NO_GPU = {"LD_LIBRARY_PATH": None}

# How long something took or has waited, which no two runs agree on.
DURATION = re.compile(r"\b[\d.]+ (ms|s|min)\b")


def shows(page, **words):
    """Gives a test, as each named argument, the text of the page's block that has those words."""

    def decorate(test):
        RUN.update((page, each) for each in words.values())
        for name, each in words.items():
            texts = [found.text for found in blocks(page) if each in found.text]
            test = pytest.mark.parametrize(name, texts[:1], ids=[""])(test)
        return test

    return decorate


def assert_ranks(output, size):
    assert sorted(output.splitlines()) == sorted(f"rank {n} of {size}" for n in range(size))


def assert_like(output, sample):
    """The same but for times and PIDs, and for where lines break."""
    output, sample = (re.sub(r"\bpid \d+", "PID", text) for text in (output, sample))
    assert DURATION.sub("TIME", output).split() == DURATION.sub("TIME", sample).split()


def assert_console(site, console, **env):
    lines = console.splitlines(keepends=True)
    script = "".join(line.removeprefix("$ ") for line in lines if line.startswith("$ "))
    assert_like(site.run(script, **env), "".join(x for x in lines if not x.startswith("$ ")))


def test_every_block_is_accounted_for():
    """Those marked `text` are sample output or diagrams."""
    known = {block(*key) for key in RUN | NOT_RUN.keys()}
    every = [each for page in PAGES for each in blocks(page)]
    assert [each for each in every if each not in known and each.language != "text"] == []


def run_on_standin_nccl(site, name, ranks):
    """Builds NAME.c, and returns what that many ranks of it print."""
    nccl = BUILD / "tests/lib/libstandin_nccl.so"
    site.run(f"cc {name}.c {nccl} -o {name} $(pkg-config --cflags --libs muster)")
    env = {"MUSTER_NCCL_LIBRARY": nccl, "MUSTER_CUDA_LIBRARY": nccl, "MUSTER_BACKEND": "auto"}
    launch = f"muster-run --nproc-per-node={ranks} ./{name}"
    return site.run(launch, STANDIN_FOLDER=site.folder, STANDIN_GPUS=ranks, **env)


@shows("README.md", calls="muster_mesh_open")
def test_the_three_calls_sum_along_tp_on_a_standin_for_nccl(site, calls):
    site.write(
        "three.c",
        """
        #include <muster/muster.h>
        enum { ncclSum = 0, ncclFloat = 7 };
        int ncclAllReduce(const void *, void *, size_t, int, int, struct ncclComm *, void *);
        int main(void)
        {
            muster_group *world;
            muster_mesh *mesh;
            muster_error error;
            float in[] = {1}, out[] = {0};
            size_t n = 1;
            void *stream = NULL;
            CALLS
            printf("%g\\n", out[0]);
            muster_leave(world);
        }
        """.replace("CALLS", calls),
    )
    assert run_on_standin_nccl(site, "three", 16) == "8\n" * 16


@shows("README.md", launch="muster-run --nnodes")
def test_two_nodes_meet_at_a_private_store(site, launch):
    assert_ranks(site.run(launch, nodes=2), 4)


@shows("docs/sdk.md", sample="timed out")
def test_a_timeout_reads_as_shown(store, worlds, sample):
    def play(world):
        if world.rank == 3:
            world.allgather(b"", name="metrics")
        elif world.rank == 0:
            store.wait_for_job(world.job, lambda job: job["counts"]["waiting"] == 6)
            with pytest.raises(muster.Timeout) as caught:
                world.barrier("step", timeout=0.05)
            world.abort("seen enough")
            return str(caught.value)
        elif world.rank != 6:
            world.barrier("step")
        return None

    hosts = [f"n{rank // 2}" for rank in range(8)]
    assert_like(outcomes(play, worlds(8, "job", hosts))[0], sample)


@shows("docs/limits.md", sample="would have")
def test_a_limit_reads_as_shown(start_store, sample):
    keys = muster.connect(start_store("--max-job-keys=1000").addr, "llama")
    with pytest.raises(muster.Error) as caught:
        keys.multi_set({str(n): "" for n in range(1001)})
    keys.close()
    assert_like(str(caught.value), sample)


@shows("docs/installing.md", check="it works")
def test_the_check_of_an_installation(site, check):
    assert site.run(check) == "it works\n"


@shows("docs/torchrun.md", one="muster-run --nproc-per-node", two="--nnodes=2")
def test_launch_lines(site, one, two):
    assert_ranks(site.run(one), 8)
    assert_ranks(site.run(two, nodes=2), 4)


@shows("docs/sdk.md", source="int main", commands="cc trainer.c")
def test_the_first_program(site, source, commands):
    site.write("trainer.c", source)
    assert_ranks(site.run(commands).replace(" is one of 3 along dp", ""), 6)


@shows("docs/sdk.md", diff="-ncclUniqueId")
@pytest.mark.parametrize("absent", "+-", ids=["before", "after"])
def test_a_ported_trainer_sums_as_before_on_a_standin_for_nccl(site, diff, absent):
    side = "\n".join(line[1:] for line in diff.splitlines() if not line.startswith(absent))
    site.write("ported.c", f'#include "{ROOT}/tests/manual/porting.h"\nint main(void) {{{side}}}')
    output = run_on_standin_nccl(site, "ported", 3)
    assert_ranks(output.replace(" has the sum 3", ""), 3)
    assert output.count(" has the sum 3") == 3


def build_in_a_world(site, statements):
    site.write(
        "trainer.c",
        """
        #include <muster/muster.h>
        int main(void)
        {
            muster_group *world;
            muster_error error;
            if (muster_join(NULL, &world, &error) != MUSTER_OK) {
                return 1;
            }
            STATEMENTS
            muster_leave(world);
        }
        """.replace("STATEMENTS", statements),
    )
    site.run("cc trainer.c -o trainer $(pkg-config --cflags --libs muster)")


@shows("docs/sdk.md", statements="muster_job_keys(world)")
def test_every_rank_gets_the_key(site, statements):
    build_in_a_world(site, statements)
    assert site.run("muster-run --nproc-per-node=3 ./trainer") == "step-900\n" * 3


@shows("docs/sdk.md", statements="muster_shrink(")
def test_survivors_go_on(site, statements):
    build_in_a_world(site, "if (muster_rank(world) == 1) { return 1; }\n" + statements)
    output = site.run("muster-run --nproc-per-node=3 --keep-survivors ./trainer")
    assert_ranks(output.replace("going on as ", ""), 2)


@shows("docs/sdk.md", console="$ storectl mesh")
def test_drawing_a_mesh(site, site_store, console):
    opener = """import muster, signal
mesh = muster.join().mesh("dp=2,tp=2")
print("open", flush=True)
signal.pause()"""
    site.write("train.py", opener)
    launch = "muster-run --nnodes=2 --nproc-per-node=2 --rdzv-id=train train.py"
    nodes = [site.start(launch, f"node{n}", MUSTER_ADDR="store.example") for n in range(2)]
    nodes[0].wait_for_output("open")
    assert_console(site, console)


@pytest.mark.oneccl
@shows("docs/backends.md", settings="CCL_PLUGIN")
def test_the_settings_for_oneccl(site, settings):
    check = "import muster; comm = muster.join().comm(); comm.check(); print(comm.backend)"
    site.write("train.py", check)
    launch = "muster-run --nproc-per-node=2 train.py"
    # Unless it yields, oneCCL spins on the cores that the other tests need.
    env = {"PREFIX": installed("oneccl"), "CCL_YIELD": "sched_yield"}
    assert len(re.findall("xccl", site.run(settings + launch, **env))) >= 2


@shows("docs/python.md", source="import array")
def test_the_first_program_in_python(site, source):
    site.write("train.py", source + "assert (hosts, loss[0]) == ([b'node0'] * 2, 0.5)")
    site.run("muster-run --nproc-per-node=4 train.py")


@shows("docs/python.md", source="muster.Layout(")
def test_layouts_give_what_the_comments_say(source):
    first, *lines = source.splitlines()
    names = {"muster": muster}
    exec(first, names)
    for expression, comment in (line.split("#") for line in lines):
        assert eval(expression, names) == ast.literal_eval(comment.strip())


@shows("docs/python.md", source="world.priority(")
def test_coordination_in_python(site, source):
    before = """import muster, os
world = muster.join()
mesh = world.mesh("dp=*")
def download_unless_cached(): os.write(1, b"%d" % world.rank)
"""
    site.write("train.py", before + source)
    assert site.run("muster-run --nproc-per-node=2 train.py") == "01"


@shows("docs/topology.md", source="world.profile()")
def test_profiling_on_a_standin_for_nccl(site, source):
    nccl = BUILD / "tests/lib/libstandin_nccl.so"
    env = {"MUSTER_NCCL_LIBRARY": nccl, "MUSTER_CUDA_LIBRARY": nccl, "MUSTER_BACKEND": "nccl"}
    site.write("train.py", source + "assert mesh.shape == (1, 2) and seconds == 0")
    site.run("muster-run --nproc-per-node=2 train.py", STANDIN_FOLDER=site.folder, **env)


@shows("docs/pytorch.md", launch="torchrun --rdzv-backend")
def test_torchrun(site, site_store, launch):
    pytest.importorskip("torch")
    place = "'rank {RANK} of {WORLD_SIZE}\\n'.format_map(os.environ)"
    site.write("train.py", f"import os; os.write(1, {place}.encode())")
    assert_ranks(site.run(launch, nodes=2, **NO_GPU), 16)


@shows("docs/pytorch.md", serve="--torch-listen", launch="MASTER_ADDR=")
@shows("docs/pytorch.md", url="muster://", wrapped="muster.torch.Store(")
def test_pytorch_finds_its_store_in_three_ways(site, serve, launch, url, wrapped):
    """In one process, since importing PyTorch takes seconds."""
    pytest.importorskip("torch")
    site.serve(serve)
    ways = {"plain": "torch.distributed.init_process_group()\n", "url": url, "wrapped": wrapped}
    steps = (
        f"os.environ['MUSTER_JOB'] = {job!r}\n{way}"
        "torch.distributed.all_reduce(torch.ones(1)); torch.distributed.destroy_process_group()\n"
        for job, way in ways.items()
    )
    site.write("train.py", "import os, torch\n" + "".join(steps))
    site.run(launch, **NO_GPU)
    jobs = json.loads(site.run("storectl jobs --json"))["jobs"]
    assert {job["name"] for job in jobs} == {"tcpstore", "url", "wrapped"}


@shows("docs/operations.md", serve="hex 32 > secret", token="storectl token", launch="muster-run")
@shows("docs/operations.md", backup="storectl backup")
def test_a_standing_store_serves_a_job_and_is_backed_up(site, serve, token, launch, backup):
    site.serve(serve)
    site.run(token)
    assert_ranks(site.run(launch, nodes=4), 8)

    admin = {"MUSTER_TOKEN_FILE": "secret"}
    site.run("storectl set --job llama epoch 7", **admin)
    save, restore = backup.splitlines()
    site.run(f"{save}\nstorectl rm --force llama\n{restore}", **admin)
    assert site.run(f"storectl get --job llama --timeout={PATIENCE} epoch", **admin) == "7\n"


@shows("docs/operations.md", serve="--etcd etcd1")
def test_a_store_on_etcd(site, serve):
    etcd = installed("etcd") / "usr/bin/etcd"
    site.start(f"{etcd} --heartbeat-interval=20 --election-timeout=100").wait_for_output("serving")
    site.write("secret", "0123456789abcdef" * 4)
    site.serve(serve)
    add = f"storectl add --job llama --timeout={PATIENCE} epoch 7"
    assert site.run(add, MUSTER_TOKEN_FILE="secret") == "7\n"


@shows("docs/security.md", certify="openssl req", serve="--tls-cert", ask="tls://")
def test_a_store_with_tls(site, certify, serve, ask):
    site.write("secret", "0123456789abcdef" * 4)
    site.serve(certify + serve)
    assert "no jobs" in site.run(ask).lower()


@shows("docs/hangs.md", console="$ storectl status")
@shows("docs/storectl.md", query="| jq")
def test_the_status_of_a_stuck_job(site, processes, site_store, console, query):
    stuck.stopped_rank(processes, site_store, "llama")
    assert_console(site, console)
    assert site.run(query) == "node1\n"


@shows("docs/monitoring.md", serve="musterd --http", line='"level"')
def test_a_store_with_http_and_a_log_in_json(site, serve, line):
    store = site.start(serve, MUSTERD_LOG_FORMAT="json")
    store.wait_for_output(r"listening on .*29680")
    assert json.loads(store.err.splitlines()[0]).keys() == json.loads(line).keys()
    get = (
        "exec 3<>/dev/tcp/127.0.0.1/29680; printf 'GET /healthz HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    )
    assert " 200 " in site.run(get)


@shows("docs/monitoring.md", config="scrape_configs")
def test_prometheus_takes_the_configuration(processes, tmp_path, config):
    (tmp_path / "prometheus.yml").write_text(config)
    promtool = installed("prometheus") / "usr/bin/promtool"
    processes.run(promtool, "check", "config", "--syntax-only", tmp_path / "prometheus.yml")


def convert(how, message):
    """The protobuf compiler, and nothing of Muster's, turns text into bytes and back."""
    return subprocess.check_output(["protoc-c", how, "proto/muster.proto"], input=message, cwd=ROOT)


@shows("docs/protocol.md", conversation="> id: 1 hello")
def test_the_conversation(start_store, conversation):
    chosen = {}
    client = socket.create_connection(("127.0.0.1", start_store().port), PATIENCE)
    with client, client.makefile("rb") as replies:
        client.sendall(wire.MAGIC)
        for direction, text in (line.split(" ", 1) for line in conversation.splitlines()):
            words = [chosen.get(word, word) for word in text.split()]
            if direction == ">":
                request = convert("--encode=wire.Request", " ".join(words).encode())
                client.sendall(wire.frame(request))
                continue
            if not chosen:
                assert replies.read(len(wire.MAGIC)) == wire.MAGIC
            reply = replies.read(int.from_bytes(replies.read(4)))
            got = convert("--decode=wire.Reply", reply).decode().split()
            chosen |= {word: it for word, it in zip(words, got, strict=False) if word.isupper()}
            assert got == [chosen.get(word, word) for word in words]
        assert replies.read() == b""
