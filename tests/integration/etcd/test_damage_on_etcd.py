"""A damaged value in etcd sets its own job aside."""


def test_the_others_are_served_and_salvage_lasts(etcd, start_stores, prefix, tmp_path):
    (store,) = stores = start_stores(etcd, 1)
    for job in "hurt", "sound":
        store.ctl("set", "--job", job, "first", f"{job} one")
        store.ctl("set", "--job", job, "second", f"{job} two")
    store.stop()
    ((key, value),) = (pair for pair in etcd.dump(prefix).items() if b"hurt one" in pair[1])
    etcd.put(prefix + key, value.replace(b"hurt one", b"hurt 0ne"), tmp_path)
    store.start()
    stores.settle()
    assert "set aside" in store.ctl("get", "--job=hurt", "second", code=1).err
    assert store.ctl("get", "--job=sound", "first").out == "sound one\n"
    assert 'lost "first"' in store.ctl("salvage", "hurt").out
    store.stop()
    store.start()
    stores.settle()
    assert store.ctl("list", "--job=hurt").out == "second\n"
