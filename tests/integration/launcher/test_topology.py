"""Ranks and spares follow what Slurm, Kubernetes and a stand-in for NVML say of the network."""

import json

import pytest

import muster
from support import BUILD

DOMAIN = "07070707-0707-0707-0707-070707070707"


def slurm(address, pattern="switch.switch.node"):
    return {"SLURM_TOPOLOGY_ADDR": address, "SLURM_TOPOLOGY_ADDR_PATTERN": pattern}


def fabric(gpus):
    return {"LD_LIBRARY_PATH": BUILD / "tests/lib/nvml", "STANDIN_FABRIC": gpus}


def ranks_of(node, places, flags=None):
    nodes = [
        node(
            host,
            f"--nnodes={len(places)}",
            *(flags or {}).get(host, ()),
            script="echo $RANK",
            env=env,
        )
        for host, env in places.items()
    ]
    return [int(each.finish().out) for each in nodes]


def labels_of(store):
    members = json.loads(store.ctl("members", "--json").out)["members"]
    return {each["host"]: (each["topology"], each["topology_source"]) for each in members}


def test_ranks_keep_switches_and_nvlink_domains_together(node, store):
    places = {
        "a": slurm("top.s2.a") | fabric("7:2:3:0"),
        "b": slurm("top.s1.b") | fabric("7:9:3:0"),
        "c": slurm("top.s2.c") | fabric("7:2:3:0"),
        "d": slurm("top.s3.d") | fabric("7:9:3:0"),  # Its domain spans two switches.
    }
    assert ranks_of(node, places) == [2, 0, 3, 1]
    tree = store.ctl("members").out.partition("\n\n")[2]
    assert [line.split() for line in tree.splitlines()[:5]] == [
        ["LABEL", "NODES", "RANKS", "FROM"],
        ["top", "4", "0-3", "Slurm"],
        ["s1", "1", "0", "Slurm"],
        [f"{DOMAIN}.9", "1", "0", "NVLink", "(NVML)"],
        ["s2", "2", "2-3", "Slurm"],
    ]
    assert f"\n    {DOMAIN}.2 " in tree


def test_sibling_domains_go_by_their_first_host(node):
    cliques = {"n2": 9, "n3": 1, "n10": 9, "n11": 1}
    places = {host: fabric(f"7:{clique}:3:0") for host, clique in cliques.items()}
    assert ranks_of(node, places) == [0, 2, 1, 3]


def test_the_first_node_brings_its_domain_and_switch_along(node):
    spots = {"a": (1, 1), "b": (1, 1), "c": (2, 2), "d": (2, 3), "e": (2, 3), "f": (2, 2)}
    places = {
        host: slurm(f"top.s{switch}.{host}") | fabric(f"7:{clique}:3:0")
        for host, (switch, clique) in spots.items()
    }
    assert ranks_of(node, places, {"e": ["--node-rank=0"]}) == [4, 5, 2, 1, 0, 3]


@pytest.mark.parametrize(("early", "late"), [("n10", "n9"), ("n2", "n3")])
def test_replacements_go_by_host_and_not_by_arrival(node, early, late):
    def start(host):
        script = 'echo "rank $RANK"; exec sleep 600'
        env = {"MUSTER_TOPOLOGY": "rack"}
        return node(host, "--nnodes=2", "--max-restarts=1", script=script, env=env)

    _, doomed = start("n1"), start("n3")
    doomed.wait_for_output("rank 1")
    start(early).wait_for_output("standing by as a spare")
    spare = start(late)
    spare.wait_for_output("standing by as a spare")
    doomed.terminate()
    spare.wait_for_output("rank 1")


def test_pinned_ranks_stay(node):
    places = {"a": slurm("top.s2.a"), "b": slurm("top.s1.b")}
    assert ranks_of(node, places, {"a": ["--node-rank=0"], "b": ["--node-rank=1"]}) == [0, 1]


def test_each_source_gives_its_labels(node, store):
    cases = {
        "given": (
            {"MUSTER_TOPOLOGY": "r1"} | slurm("x.y.z") | fabric("7:1:3:0"),
            "r1",
            "MUSTER_TOPOLOGY",
        ),
        "dotted": (slurm("s[1-2]..n1.example.org"), "s[1-2]", "Slurm"),
        "block": (slurm("b1.n1", "block.node"), "b1", "Slurm"),
        "flat": (slurm("n1.example.org", "node"), "", ""),
        "pod": ({"MUSTER_POD_TOPOLOGY": "/west-a//leaf.7"}, "west-a/leaf.7", "Kubernetes"),
        "unlabelled": ({"MUSTER_POD_TOPOLOGY": "////"}, "", ""),
        "last-gpu": (fabric("denied 8:1:2:0 8:1:3:999 7:5:3:0"), f"{DOMAIN}.5", "NVML"),
        "one-node-nvswitch": (fabric("0:0:3:0"), "", ""),
    }
    ranks_of(node, {host: case[0] for host, case in cases.items()})
    assert labels_of(store) == {host: case[1:] for host, case in cases.items()}


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (slurm("s1.n1"), 'SLURM_TOPOLOGY_ADDR is "s1.n1", which is ignored: it does not fit'),
        (slurm("top.s\x1b1.n1"), r'"s\x1b1" is no switch'),
        (slurm(f"top.{'s' * 300}.n1"), "longer than 255 bytes"),
        ({"MUSTER_POD_TOPOLOGY": "west/a b"}, '"a b" is no label'),
        ({"MUSTER_TOPOLOGY": "spine1/"}, 'MUSTER_TOPOLOGY is "spine1/", which has an empty label'),
        (fabric("crash"), "libnvidia-ml.so.1 crashed"),
        (fabric("hang"), "libnvidia-ml.so.1 does not answer"),
    ],
)
def test_a_malformed_label_is_quoted_and_stops_no_job(node, env, words):
    nodes = [node("a", "--nnodes=2", "true", env=env), node("b", "--nnodes=2", "true")]
    first, _ = (each.finish() for each in nodes)
    assert words in first.err


def test_a_worker_without_a_launcher_asks_slurm_too(store, monkeypatch):
    for name, value in slurm("top.s1.n1").items():
        monkeypatch.setenv(name, value)
    world = muster.join(store.addr, "job", 1, host="n1")
    assert labels_of(store) == {"n1": ("top/s1", "Slurm")}
    world.leave()


@pytest.mark.parametrize(
    ("lost", "far", "near"),
    [
        (slurm("top.s2.b"), slurm("top.s1.far"), slurm("top.s2.near")),
        (
            slurm("top.s2.b") | fabric("7:1:3:0"),
            slurm("top.s2.far") | fabric("7:2:3:0"),
            slurm("top.s3.near") | fabric("7:1:3:0"),
        ),
    ],
)
def test_the_closest_spare_takes_a_lost_nodes_place(node, lost, far, near):
    def start(host, env):
        script = 'echo "rank $RANK"; exec sleep 600'
        return node(host, "--nnodes=2", "--max-restarts=1", script=script, env=env)

    _, doomed = start("a", slurm("top.s1.a")), start("b", lost)
    doomed.wait_for_output("rank 1")
    start("far", far).wait_for_output("standing by as a spare")
    spare = start("near", near)
    spare.wait_for_output("standing by as a spare")
    doomed.terminate()
    spare.wait_for_output("rank 1")


def test_the_closest_spare_takes_the_place_of_a_node_that_keeps_failing(launchers, node):
    def start(host, switch):
        script = 'echo "rank $RANK"; [ "$BAD" ] || exec sleep 600; await go; exit 1'
        env = slurm(f"top.{switch}.{host}") | {"BAD": "1" if host == "b" else ""}
        return node(host, "--nnodes=2", "--max-restarts=3", script=script, env=env)

    _, bad = start("a", "s1"), start("b", "s2")
    bad.wait_for_output("rank 1")
    start("far", "s1").wait_for_output("standing by as a spare")
    spare = start("near", "s2")
    spare.wait_for_output("standing by as a spare")
    launchers.release("go")
    spare.wait_for_output("rank 1")
