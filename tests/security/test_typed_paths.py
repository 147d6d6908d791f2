import pytest

import muster
from support import PATIENCE


@pytest.mark.parametrize("form", ["{}\r", "\ufeff {} \r\n"])
def test_paths_from_a_file_of_variables(start_store, certificate, secret, monkeypatch, form):
    def typed(prefix, **paths):
        return {prefix + name: form.format(path) for name, path in paths.items()}

    both = {"TOKEN_FILE": secret.path, "TLS_CERT": certificate.cert, "TLS_KEY": certificate.key}
    store = start_store(env=typed("MUSTERD_", TLS_CLIENT_CA=certificate.cert, **both))
    client = typed("MUSTER_", TLS_CA=certificate.cert, **both)
    store.ctl("set", "--job=job", "key", "value", env=client)
    for name, value in client.items():
        monkeypatch.setenv(name, value)
    with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
        assert keys.get("key") == b"value"
