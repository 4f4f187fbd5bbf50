from tests.docs.shop_files import write_orders, write_products


def prepare(stack):
    write_orders()
    write_products()
