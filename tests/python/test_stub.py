import re

import muster
from support import ROOT


def test_the_stub_lists_exactly_the_extensions_functions():
    stub = (ROOT / "client/python/muster/_native.pyi").read_text()
    functions = {name for name in dir(muster._native) if not name.startswith("_")}
    assert set(re.findall(r"^def (\w+)", stub, re.MULTILINE)) == functions
