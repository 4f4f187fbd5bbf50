import random

import pytest

from tests.scaling.suite import FAULTS


@pytest.mark.parametrize("name", FAULTS)
def test_short_version(name, tmp_path):
    assert list(FAULTS[name](tmp_path, random.Random(0), full=False))
