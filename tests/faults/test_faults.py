import random
import sys

import pytest

from tests.faults.suite import FAULTS


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", FAULTS)
def test_short_version(name, tmp_path):
    assert list(FAULTS[name](tmp_path, random.Random(0), full=False))
