from tests.docs.shop_files import WORDS, word2vec


def prepare(stack):
    return {"model": word2vec(WORDS)}
