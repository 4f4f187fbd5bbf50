from tests.docs.shop_files import write_products


def prepare(stack):
    write_products()
