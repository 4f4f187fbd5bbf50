from tests.docs.shop_files import WORDS, word2vec


def prepare(stack):
    word2vec(WORDS).save("word2vec.model")
