"""A sample of the restarts campaign, without PyTorch, whose import would be most of its cost."""

from restarts.plan import CRASH, PREEMPTION, Fault
from restarts.run import Job, Shape


def test_overlapping_replacements_end_with_the_right_value(tmp_path):
    kinds = (CRASH,), (CRASH, CRASH), (CRASH, PREEMPTION), (PREEMPTION, CRASH)
    with Job(tmp_path / "job", Shape("rank", "sdk", is_warm=False)) as job:
        job.start()
        for seed, blows in enumerate(kinds):
            job.deal(Fault(blows, seed))
        assert job.finish() > len(kinds)
