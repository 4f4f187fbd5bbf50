from tests.docs.shop_files import write_orders


def prepare(stack):
    write_orders()
