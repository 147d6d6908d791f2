"""Made-up measurements, reported as the SDK and the launchers would."""

GB = 10**9


def runs(*numbers):
    """A Ranks message, of triples of first, count and stride."""
    return {"runs": [2 * number if number >= 0 else -2 * number - 1 for number in numbers]}


def report_islands(crowd, size, clusterings):
    """The widest level has 1 GB/s, and each narrower one ten times that of the next."""
    clusterings = [*clusterings, lambda rank: 0]
    levels = [
        {
            "clusters": [cluster_of(rank) for rank in range(size)],
            "latency_ns": 2000 * (i + 1),
            "bytes_per_second": GB * 10 ** (len(clusterings) - 1 - i),
        }
        for i, cluster_of in enumerate(clusterings)
    ]

    def measure(a, b):
        level = next(each for each in levels if each["clusters"][a] == each["clusters"][b])
        return {"a": a, "b": b, **{key: level[key] for key in ("latency_ns", "bytes_per_second")}}

    strides = [1 << bit for bit in range((size - 1).bit_length())]
    starts = range(0, size, 1 + size // 256)
    pairs = [measure(a, a + step) for step in strides for a in starts if a + step < size]
    report = {"ranks": runs(0, size, 1), "pairs": pairs, "levels": levels, "backend": "nccl"}
    assert "error" not in crowd.ask(report_links=report)


def report_checks(caller, hosts, rates):
    """Neighbours in pairs, at 10 GB/s unless `rates` has the index of the first."""
    pairs = [
        {"a": i, "b": i + 1, "bytes_per_second": rates.get(i, 10 * GB)}
        for i in range(0, len(hosts), 2)
    ]
    assert "error" not in caller.ask(report_links={"hosts": hosts, "pairs": pairs})
