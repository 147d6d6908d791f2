import time

# Seconds after which something that should happen is taken not to. Only failures wait this long.
PATIENCE = 60


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Polls until `condition()` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return result
