"""What workers see of the launcher's terminal, and what it shows of them."""

import contextlib
import fcntl
import os
import signal
import struct
import sys
import termios

import pytest

from support import wait_until

WHICH = "for fd in 1 2; do [ -t $fd ] && touch terminal$fd; done; true"


class Terminal:
    def __init__(self):
        self._screen, self.fd = os.openpty()
        os.set_blocking(self._screen, False)
        self._shown = b""
        self.both = {"stdout": self.fd, "stderr": self.fd}

    def resize(self, rows, columns):
        fcntl.ioctl(self._screen, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def shown(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                self._shown += os.read(self._screen, 65536)
        return self._shown

    def wait_for(self, text):
        wait_until(lambda: text in self.shown(), f"{text} on the terminal")

    def close(self):
        os.close(self.fd)
        os.close(self._screen)


@pytest.fixture
def terminal():
    with contextlib.closing(Terminal()) as terminal:
        yield terminal


@pytest.mark.parametrize(
    ("flags", "given", "seen"),
    [
        ([], ["stdout", "stderr"], "12"),
        ([], ["stderr"], "2"),
        ([], ["stdout"], "1"),
        (["--tee=1"], ["stdout", "stderr"], "2"),
        (["--redirects=2"], ["stdout", "stderr"], "1"),
        (["--local-ranks-filter=1"], ["stdout", "stderr"], ""),
    ],
)
def test_workers_see_a_terminal_where_torchrun_s_would(launchers, terminal, flags, given, seen):
    launchers.run("--log-dir=logs", *flags, script=WHICH, **dict.fromkeys(given, terminal.fd))
    assert "".join(sorted(path.name[-1] for path in launchers.folder.glob("terminal?"))) == seen


def test_workers_see_the_terminal_s_size_as_it_changes(launchers, terminal):
    terminal.resize(24, 91)
    script = 'stty size <&2; until [ "$(stty size <&2)" = "50 132" ]; do sleep 0.02; done'
    run = launchers.start("--nproc-per-node=2", script=script, **terminal.both)
    terminal.wait_for(b"24 91\r\n24 91\r\n")
    terminal.resize(50, 132)
    run.send_signal(signal.SIGWINCH)
    run.finish(0)


def test_a_progress_bar_is_shown_unchanged_before_its_line_ends(launchers, terminal):
    script = r"printf 'a\n\r\033[32m10%%\t' >&2; await go; printf '\r20%%\033[0m' >&2"
    run = launchers.start(script=script, stderr=terminal.fd)
    terminal.wait_for(b"10%")
    launchers.release("go")
    run.finish()
    assert terminal.shown() == b"a\r\n\r\033[32m10%\t\r20%\033[0m"


def test_both_streams_keep_their_order_to_the_last_line(launchers, terminal):
    source = r"""
import os
for i in range(5000):
    os.write(2, b"\rbar")
    os.write(1, b"%d\n" % i)
"""
    run = launchers.start(sys.executable, "-c", source, **terminal.both)
    terminal.wait_for(b"4999\r\n")
    run.finish()
    assert terminal.shown() == b"".join(b"\rbar%d\r\n" % i for i in range(5000))


def test_a_failure_is_quoted_without_its_colours(launchers, terminal):
    script = r"seq 5000 >&2; [ -t 2 ] && printf '\033[1;35mValueError\033[0m: bad\n' >&2; exit 3"
    run = launchers.start(script=script, host="n1", **terminal.both)
    wait_until(lambda: terminal.shown() and run.poll() is not None)
    quote = terminal.shown().partition(b"rank 0 (n1) exited with code 3\r\n")[2]
    assert quote.endswith(b"    | 5000\r\n    | ValueError: bad\r\n")
