"""What `./dev record` has kept of each release. Once a release is out, its folder never changes."""

import pytest

from support.paths import ROOT

FOLDER = ROOT / "tests/compatibility/releases"
RELEASES = sorted(FOLDER.glob("*"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
