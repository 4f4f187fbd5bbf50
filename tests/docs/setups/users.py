from tests.docs.shop_files import write_orders
from tonari_builder import train


def prepare(stack):
    write_orders()
    train("orders.csv", "indexes/shop", items="items.csv")
