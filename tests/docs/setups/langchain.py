from langchain_core.embeddings import DeterministicFakeEmbedding


def prepare(stack):
    return {"embedding": DeterministicFakeEmbedding(size=384)}
