import sys

from tests.faults.__main__ import main
from tests.scaling.suite import FAULTS

sys.exit(main(FAULTS, "tests.scaling"))
