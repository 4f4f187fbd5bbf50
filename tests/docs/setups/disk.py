"""An index whose rows take 2 MB."""

from tests.samples import clustered, names
from tonari_builder import build


def prepare(_stack):
    build(clustered(2_000, 256), "indexes/shop", keys=["kettle", *names(1_999)])
