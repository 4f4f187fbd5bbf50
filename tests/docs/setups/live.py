from langchain_core.embeddings import DeterministicFakeEmbedding

from tests.docs.shop_files import write_shop


def prepare(stack):
    write_shop()
    return {"embedding": DeterministicFakeEmbedding(size=384)}
