from tests.docs.shop_files import write_shop


def prepare(stack):
    write_shop()
