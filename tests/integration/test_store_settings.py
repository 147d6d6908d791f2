"""musterd's flags from the environment, and its log as JSON."""

import json
import re
from datetime import datetime

import muster
from support import program


def test_every_flag_with_a_number_is_read_from_its_variable(processes):
    usage = processes.run(program("musterd"), "--help").out
    flags = re.findall(r"^  --(\S+) (?:N|SIZE|TIME) ", usage, re.MULTILINE)
    assert len(flags) > 5
    for flag in flags:
        variable = "MUSTERD_" + flag.upper().replace("-", "_")
        store = processes.run(program("musterd"), env={variable: "much"}, code=2)
        assert f'musterd: {variable}: "much"' in store.err


def test_a_store_runs_from_its_environment_alone(processes):
    env = {"MUSTERD_LISTEN": "127.0.0.1:0", "MUSTERD_LOG_FORMAT": " JSON\r", "MUSTERD_BACKLOG": ""}
    store = processes.start(program("musterd"), env=env | {"MUSTERD_IN_MEMORY": "true"})
    store.wait_for_output(r'"message":"musterd \S+ listening on 127.0.0.1:\d+"')


def test_a_flag_replaces_its_variable(start_store):
    store = start_store("--job-ttl=1h", env={"MUSTERD_LISTEN": "[", "MUSTERD_JOB_TTL": "never"})
    assert store.status()["jobs"] == []


def test_a_private_store_ignores_the_environment(start_store):
    store = start_store("--private=job", env={"MUSTERD_LOG_FORMAT": "json"})
    assert "{" not in store.log


def test_a_misspelt_variable_is_refused_without_its_value(processes):
    env = {"MUSTERD_TLS_CRT": "sesame"}
    message = processes.run(program("musterd"), "--in-memory", env=env, code=2).err
    assert "MUSTERD_TLS_CRT names no flag" in message
    assert "sesame" not in message


def test_the_variables_of_a_kubernetes_service_are_no_flags(start_store):
    env = {"MUSTERD_SERVICE_HOST": "10.0.0.1", "MUSTERD_PORT_29600_TCP": "tcp://10.0.0.1:29600"}
    assert start_store(env=env).status()["jobs"] == []


def test_each_json_line_parses_whatever_the_names(processes):
    store = processes.start(
        program("musterd"), "--listen=127.0.0.1:0", "--in-memory", "--log-format=json"
    )
    addr = store.wait_for_output(r'listening on ([^"]+)')[1]
    muster.join(addr, 'é"}\n\\\x1b', 1, host="\u202e").leave()
    store.terminate()
    lines = [json.loads(line) for line in store.finish().err.splitlines()]
    assert any(r'"é\"}\n\\\x1b"' in line["message"] for line in lines)
    for line in lines:
        assert list(line) == ["time", "level", "message"]
        assert line["level"] in ("info", "warning")
        assert datetime.fromisoformat(line["time"]).tzinfo
