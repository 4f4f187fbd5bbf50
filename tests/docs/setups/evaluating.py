from tests.docs.shop_files import build_shop, write_history


def prepare(stack):
    build_shop()
    write_history("train.csv")
    write_history("test.csv", seed=1)
