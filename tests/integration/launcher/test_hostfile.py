"""--hostfile without an sshd: its files and refusals. long_hostfile.py has real hosts."""

import pytest

from support.launchers import lines, said


def run(launchers, text, *flags, script="echo $LOCAL_WORLD_SIZE", env=None, **options):
    (launchers.folder / "hosts").write_bytes(text if isinstance(text, bytes) else text.encode())
    env = {"HOME": launchers.folder, **(env or {})}
    return launchers.run("--hostfile=hosts", *flags, script=script, env=env, **options)


@pytest.mark.parametrize(
    ("text", "workers"),
    [
        ("localhost", 1),
        ("localhost slots=2\n", 2),
        ("localhost\nLOCALHOST\nlocalhost\n", 3),
        ("localhost max_slots=2\n", 2),
        ("localhost slots = 2 max-slots=4 # The small one.\n", 2),
        ("\ufeff# Ours\r\n\r\n  localhost\tslots=2  \r\n", 2),
        ("head slots=0\rlocalhost cpu=2\r", 2),
    ],
)
def test_a_host_gets_its_slots(launchers, text, workers):
    assert lines(run(launchers, text)) == [f"localhost: {workers}"] * workers


def test_flags_override_slots_and_take_the_first_hosts(launchers):
    text = "localhost slots=8\nunused slots=8\n"
    assert lines(run(launchers, text, "--nnodes=1", "--nproc-per-node=1")) == ["localhost: 1"]


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("# None yet\n", "", "lists no host"),
        ("localhost\n".encode("utf-16"), "", "save it as UTF-8"),
        ("localhost\r\n-oProxyCommand=true\r\n", "", 'line 2: "-oProxyCommand=true" is not a host'),
        ("-v", "", "is not a host name"),
        ("me@-v", "", "is not a host name"),
        ("a;b", "", "is not a host name"),
        ("localhost:8", "", "write HOST slots=N or HOST port=N"),
        ("localhost 8", "", '"8" is not KEY=VALUE'),
        ("localhost slots=", "", "line 1: slots: "),
        ("localhost slots=-1", "", "line 1: slots: "),
        ("localhost gpus=8", "", '"gpus" is not a setting'),
        ("localhost slots=3 max_slots=2", "", "more than max_slots"),
        ("localhost slots=2\nlocalhost slots=2", "", "line 2: localhost is listed again"),
        ("localhost max_slots=2", "--nproc-per-node=3", "localhost has max_slots=2"),
        ("localhost", "--nnodes=2", "--nnodes needs 2 hosts"),
        ("localhost", "--node-rank=0", "places the nodes itself"),
        ("localhost", "--standalone", "places the nodes itself"),
        ("localhost", "--hostfile=absent", 'cannot read "absent"'),
        ("localhost", "--export=KEY=secret", '"KEY=" is not a name'),
    ],
)
def test_a_bad_file_or_line_is_refused(launchers, text, flags, words):
    (message,) = said(run(launchers, text, *flags.split(), code=2))
    assert words in message


def test_deepspeeds_file_of_variables_is_read(launchers):
    launchers.write(
        ".deepspeed_env", "# Ours\r\nexport A=x=1\r\nB = \"two words\"\r\nC='$HOME'\r\n"
    )
    launcher = run(launchers, "localhost", script='echo "$A|$B|$C"')
    assert lines(launcher) == ["localhost: x=1|two words|$HOME"]
    launchers.write(".deepspeed_env", "PATH=$PATH:/opt\n")
    assert "line 1: no shell reads this file" in run(launchers, "localhost", code=2).err


def test_flags_and_their_variables_reach_the_launcher(launchers):
    script = "echo $ROLE_NAME $TORCHELASTIC_MAX_RESTARTS $MUSTER_HOOK; exit 7"
    env = {"PET_MAX_RESTARTS": 1, "PET_NO_HOOK": "true"}
    launcher = run(launchers, "localhost", "--role=-a b", script=script, env=env, code=7)
    assert lines(launcher) == ["localhost: -a b 1"] * 2


def test_a_missing_ssh_is_named(launchers):
    launcher = run(launchers, "node0", env={"PATH": launchers.folder}, code=1)
    assert "cannot run ssh" in launcher.err
