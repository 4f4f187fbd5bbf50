"""Tonari as a LangChain vector store."""

try:
    from langchain_tonari.store import TonariVectorStore
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'{error}. In a clone of Tonari, run: pip install ".[langchain]"', name=error.name
    ) from None

__all__ = ["TonariVectorStore"]
