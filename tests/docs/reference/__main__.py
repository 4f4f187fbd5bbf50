"""Writes the reference pages from the source: python -m tests.docs.reference"""

from tests.docs.reference.generated import GENERATED

for path, write in GENERATED.items():
    path.write_text(write())
