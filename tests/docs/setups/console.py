from tests.docs.shop_files import build_shop


def prepare(stack):
    build_shop()
