from tests.docs.shop_files import write_shop
from tonari_builder import build


def prepare(stack):
    write_shop()
    build("items.npy", "indexes/shop", keys="ids.txt", items="items.csv", live=True)
