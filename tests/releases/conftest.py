from unittest import mock

import pytest

from tests.samples import short_of_memory
from tonari_index.format import residency


@pytest.fixture(params=[False, True], ids=["in memory", "on disk"])
def on_disk(request):
    """Leaves on disk every file that may be, though those of the stored examples are tiny."""
    if request.param:
        with short_of_memory(), mock.patch.object(residency, "MIN_ON_DISK", 0):
            yield True
    else:
        yield False
