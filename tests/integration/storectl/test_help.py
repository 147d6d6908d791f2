"""`storectl help COMMAND` and `storectl COMMAND --help`."""

import re

import pytest

from support import program


@pytest.fixture
def storectl(processes):
    return lambda *words, **options: processes.run(program("storectl"), *words, **options)


def test_every_command_describes_itself(storectl):
    whole = storectl("--help").out
    assert storectl("help").out == whole
    commands = re.findall(r"^  ([a-z]+) .*  (\S.*)$", whole, re.MULTILINE)
    assert {"status", "help", "barrier"} <= dict(commands).keys()
    for name, summary in commands:
        usage, sentence, *_ = storectl("help", name).out.splitlines()
        assert usage.startswith(f"Usage: storectl {name} ")
        assert sentence.lower() == f"{summary.lower()}."


@pytest.mark.parametrize(
    ("command", "own"),
    [("status", {"--watch", "--interval"}), ("hold", {"--for", "--reason"}), ("set", set())],
)
def test_it_has_only_the_commands_flags(storectl, command, own):
    text = storectl(command, "--help").out
    assert storectl("help", command, env={"MUSTER_LEASE": "soon"}).out == text
    shared = {"--addr", "--job", "--token-file", "--timeout", "--json", "--help", "--version"}
    assert set(re.findall(r"^  (--\S+)", text, re.MULTILINE)) == shared | own


@pytest.mark.parametrize("words", [("help", "stauts"), ("stauts", "--help")])
def test_an_unknown_command_is_an_error(storectl, words):
    done = storectl(*words, code=2)
    assert (done.out, done.err.splitlines()[0]) == ("", 'storectl: unknown command "stauts"')
