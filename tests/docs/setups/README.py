from tests.docs.shop_files import ITEMS, word2vec, write_shop


def prepare(stack):
    write_shop()
    word2vec(ITEMS).save("item2vec.model")
