"""Every release opens what earlier ones have written."""

import base64
import json

import pytest

from support.formats import FORMATS, check_state

KEPT = sorted(FORMATS.glob("*/etcd"))


@pytest.mark.parametrize("kept", KEPT, ids=lambda kept: kept.parent.name)
def test_a_dump_opens_with_every_kind_of_state(etcd, start_stores, prefix, tmp_path, kept):
    dump = json.loads((kept / "keys.json").read_text())
    assert {key.partition("/")[0] for key in dump} == {"meta", "snapshot", "log"}
    for key, value in dump.items():
        etcd.put(prefix + key, base64.b64decode(value), tmp_path)
    (store,) = start_stores(etcd, 1)
    assert store.ctl("get", "--job=last", "key").out == "only in the log\n"
    check_state(store, kept / "transcript")


def test_the_present_format_has_its_dump(etcd, start_stores, prefix):
    start_stores(etcd, 1)
    assert FORMATS / etcd.dump(prefix)["meta/format"].decode() / "etcd" in KEPT
