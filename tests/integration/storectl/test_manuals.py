"""The manual pages and completions that the build makes from --help, in the real tools."""

import os
import pty
import re
import shlex

import pytest

from support import BUILD, program, wait_until

SHARE = BUILD / "share"
PAGES = {"storectl": 1, "musterd": 8, "muster-run": 1}

# What is typed, and what the only completion makes of its last word.
CASES = [
    ("storectl stra", "stragglers"),
    ("storectl --addr host:1 hol", "hold"),
    ("storectl events --foll", "--follow"),
    ("storectl --token-file sec", "secret"),
    ("storectl restore sec", "secret"),
    ("musterd --data-d", "--data-dir"),
    ("muster-run --master ran", "rank0"),
    ("muster-run --nnodes 2 tra", "train.py"),
]


@pytest.fixture
def folder(tmp_path):
    for name in "secret", "train.py":
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize(("name", "section"), PAGES.items())
def test_a_manual_page_is_well_formed_and_has_all_of_the_help(processes, name, section):
    page = SHARE / f"man/man{section}/{name}.{section}"
    assert processes.run("mandoc", "-Tlint", "-Wwarning", page).out == ""
    text = re.sub(".\b", "", processes.run("mandoc", "-Tascii", "-Owidth=999", page).out)
    for line in processes.run(program(name), "--help").out.splitlines()[1:]:
        assert " ".join(line.lower().removesuffix(":").split()) in " ".join(text.lower().split())


def test_fish_completes(processes, folder):
    files = sorted(SHARE.glob("fish/vendor_completions.d/*"))
    script = [f"source {shlex.quote(str(file))}" for file in files]
    script += [f"complete -C '{typed}'" for typed, _ in CASES]
    env = {"HOME": folder, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    done = processes.run("fish", "--no-config", "-c", "\n".join(script), cwd=folder, env=env)
    offered = [line.split("\t")[0] for line in done.out.splitlines()]
    assert done.err == ""
    assert [word for _, word in CASES if word not in offered] == []


@pytest.mark.parametrize(
    ("shell", "set_up"),
    [
        ("bash --norc", 'for f in "$SHARE"/bash-completion/completions/*; do . "$f"; done'),
        ("zsh -f", 'fpath+=("$SHARE/zsh/site-functions"); autoload compinit; compinit -u -D'),
    ],
)
def test_a_shell_completes_at_the_tab_key(processes, folder, shell, set_up):
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    env = {"HOME": folder, "SHARE": SHARE, "TERM": "xterm"}
    processes.start(*shell.split(), "-i", cwd=folder, env=env, **streams)
    os.set_blocking(keyboard, False)
    log = folder / "log"
    log.touch()

    def enter(line):
        """Each line logs one of its own, and the shell must be reading before the next is typed."""
        count = log.read_text().count("\n")
        os.write(keyboard, f"{line}\n".encode())
        wait_until(lambda: screen.read(65536) is None and log.read_text().count("\n") > count)

    with open(keyboard, "rb", buffering=0) as screen, open(terminal, "wb"):
        stand_ins = "; ".join(f'{name}() {{ echo "$*" >>log; }}' for name in PAGES)
        enter(f"{set_up}; {stand_ins}; echo >>log")
        for typed, _ in CASES:
            enter(f"{typed}\t")
    completed = [line.split()[-1].rstrip("=") for line in log.read_text().splitlines()[1:]]
    assert completed == [word for _, word in CASES]
