"""Every release opens what earlier ones have written."""

import base64
import json

from support.formats import check_state
from support.releases import RELEASES, each_release


def dump_of(release):
    dump = json.loads((release / "etcd/keys.json").read_text())
    return {key: base64.b64decode(value) for key, value in dump.items()}


@each_release
def test_a_dump_opens_with_every_kind_of_state(etcd, start_stores, prefix, tmp_path, release):
    dump = dump_of(release)
    assert {key.partition("/")[0] for key in dump} == {"meta", "snapshot", "log"}
    for key, value in dump.items():
        etcd.put(prefix + key, value, tmp_path)
    (store,) = start_stores(etcd, 1)
    assert store.ctl("get", "--job=last", "key").out == "only in the log\n"
    check_state(store, release / "etcd/transcript")


def test_the_present_format_has_its_dump(etcd, start_stores, prefix):
    start_stores(etcd, 1)
    formats = [dump_of(release)["meta/format"] for release in RELEASES]
    assert etcd.dump(prefix)["meta/format"] in formats
