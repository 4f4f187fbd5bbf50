from tests.docs.shop_files import ITEMS, build_shop, write_history
from tonari_index import Index


def prepare(stack):
    build_shop()
    write_history("orders.csv")
    with Index.open("indexes/shop") as index:
        index.replace_set("out_of_stock", ITEMS[:2])
