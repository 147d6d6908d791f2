"""Ranks as threads of the test's own process."""

from concurrent.futures import ThreadPoolExecutor

from support.waiting import PATIENCE


def outcomes(function, items):
    """Calls `function` on all the items at once. Gives what each call returned or raised."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        futures = [pool.submit(function, item) for item in items]
    return [future.exception() or future.result() for future in futures]


def together(function, items):
    """Like outcomes(), but no call may raise."""
    results = outcomes(function, items)
    if errors := [result for result in results if isinstance(result, BaseException)]:
        raise BaseExceptionGroup("some ranks failed", errors)
    return results


class Worlds:
    """Forms worlds on one store, and leaves them all in the end."""

    def __init__(self, store):
        self._store = store
        self._joined = []

    def __call__(self, size, job="job", hosts=None, **options):
        """Returns a muster.World for each rank."""
        import muster  # Tests that need no Python package must run without one.

        def join(rank):
            host = hosts[rank] if hosts else "node"
            settings = {"timeout": PATIENCE, "lease": PATIENCE, **options}
            world = muster.join(self._store.addr, job, size, rank, host=host, **settings)
            self._joined.append(world)
            return world

        return together(join, range(size))

    def leave(self):
        if self._joined:
            together(lambda world: world.leave(), self._joined)
