"""Measured links, from their report to `storectl links`."""

import json

import pytest

from support.crowd import Crowd
from support.links import GB, report_checks, report_islands, runs
from support.wire import Caller

INVALID, ABSENT, TOO_LARGE = 1, 3, 10


def maps(store):
    return json.loads(store.ctl("links", "--json").out)["maps"]


def test_a_job_without_links_is_told_how_to_get_some(store, screen):
    with Crowd(store, "job", 1):
        assert "--check-nodes" in screen("links")[0]
        assert maps(store) == []
        store.ctl("links", "other", code=ABSENT)


def test_four_nodes_are_figures(store, screen):
    with Crowd(store, "job", 4, each=1) as crowd:
        report_islands(crowd, 4, [lambda rank: rank % 2])
        assert screen("links")[:10] == [
            "profile of 4 ranks over nccl in generation 1, T ago: 5 pairs, median 1 GB/s",
            "0 1 2 3",
            "0 node0 - 1 GB/s 10 GB/s ~1 GB/s",
            "1 node1 1 GB/s - 1 GB/s 10 GB/s",
            "2 node2 10 GB/s 1 GB/s - 1 GB/s",
            "3 node3 ~1 GB/s 10 GB/s 1 GB/s -",
            "~ marks an estimate.",
            "levels 2 clusters 10 GB/s 2 us",
            "1 cluster 1 GB/s 4 us",
            "slowest rank 0 (node0) rank 1 (node1) 1 GB/s 4 us",
        ]


def test_4096_ranks_show_their_islands(store):
    with Crowd(store, "job", 4, each=1024) as crowd:
        report_islands(crowd, 4096, [lambda rank: rank // 1024 % 2])
        rows = store.ctl("links").out.splitlines()[1:33]
        assert [row[:64:2] for row in rows[7:9]] == [
            ("." * 8 + "#" * 8) * 2,
            ("#" * 8 + "." * 8) * 2,
        ]
        assert rows[8].endswith("| 1024-1151 node1")
        (profile,) = maps(store)
        assert (profile["per_row"], len(profile["cells"])) == (32, 128 * 128)


def test_a_cell_of_many_pairs_is_as_slow_as_its_slowest_level(store):
    with Crowd(store, "job", 1, each=256) as crowd:
        levels = [
            {"clusters": [rank % 2 for rank in range(256)], "bytes_per_second": 10 * GB},
            {"bytes_per_second": GB},
        ]
        pairs = [{"a": 0, "b": 2, "bytes_per_second": 10 * GB}]
        crowd.ask(report_links={"ranks": runs(0, 256, 1), "pairs": pairs, "levels": levels})
        assert set(maps(store)[0]["bytes_per_second"]) == {GB}


def test_a_groups_profile_is_in_world_order_and_yields_to_a_larger_one(store):
    with Crowd(store, "job", 4, each=1) as crowd:
        pairs = [{"a": 0, "b": 1, "bytes_per_second": GB}]
        for group in [0, 2, 1], [3, 3, -1], [0, 2, 2]:
            assert "error" not in crowd.ask(report_links={"ranks": runs(*group), "pairs": pairs})
        (profile,) = maps(store)
        assert [row["ranks"] for row in profile["rows"]] == ["1", "2", "3"]
        assert profile["cells"] == "---" + "--m" + "-m-"


def test_one_broken_pair_of_4096_nodes_shows_before_any_generation(store, screen):
    with Caller(store.addr, job="job") as launcher:
        hosts = [f"n{i}" for i in range(4096)]
        report_checks(launcher, hosts, {1000: 0})
        lines = screen("links")
        assert lines[0] == "node check of 4096 nodes, T ago: 2048 pairs, median 10 GB/s"
        assert [line for line in lines[1:33] if "XX" in line] == ["XX | n896..n1023"]
        assert "slowest n1000 n1001 broken" in lines

        report_checks(launcher, ["n1001", "n1000"], {})
        assert (maps(store)[0]["pair_count"], "x" in maps(store)[0]["cells"]) == (2048, False)


def test_checked_hosts_are_in_rank_order_and_stay_text(store):
    with Crowd(store, "job", 2) as crowd:
        report_checks(crowd, ["a\x1b[2J", "node1", "node1", "node0"], {})
        hosts = [row["first_host"] for row in maps(store)[0]["rows"]]
        assert hosts == ["node0", "node1", "a\x1b[2J"]
        assert all(line.isprintable() for line in store.ctl("links").out.splitlines())


PAIR = runs(0, 2, 1)


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ({"hosts": ["a"], "pairs": [{"b": 1}]}, "not 0 and 1"),
        ({"hosts": ["a", "b"], "pairs": [{"a": 1, "b": 1}]}, "not 1 and 1"),
        ({"hosts": ["a" * 256]}, "at most 255 bytes"),
        ({"hosts": ["a"], "ranks": PAIR}, "either ranks or hosts"),
        ({"ranks": runs(7, 2, 1)}, "world of 8"),
        ({"ranks": runs(0, 2, 1, 1, 1, 1)}, "once"),
        ({"ranks": PAIR, "levels": [{"clusters": [0]}]}, "each of the 2 ranks"),
        ({"ranks": PAIR, "levels": [{}] * 17}, "at most 16"),
    ],
)
def test_a_malformed_report_is_refused(store, report, words):
    with Crowd(store, "job", 1) as crowd:
        error = crowd.ask(report_links=report)["error"]
        assert error["code"] == INVALID
        assert words in error["message"]
        assert maps(store) == []


def test_links_count_against_the_jobs_memory(start_store):
    store = start_store("--max-memory=16MiB")
    with Caller(store.addr, job="job") as launcher:
        hosts = [f"{i:0255}" for i in range(160)]
        pairs = [{"a": a, "b": b} for b in range(160) for a in range(b)]
        error = launcher.ask(report_links={"hosts": hosts, "pairs": pairs})["error"]
        assert error["code"] == TOO_LARGE
        assert "error" not in launcher.ask(set={"keys": ["key"], "values": ["value"]})
