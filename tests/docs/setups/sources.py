import h5py
import pandas as pd

from tests.docs.shop_files import ITEMS, VECTORS, WORDS, word2vec, write_shop


def prepare(stack):
    write_shop()
    model = word2vec(WORDS)
    model.save("word2vec.model")
    model.wv.save_word2vec_format("vectors.txt")
    with h5py.File("glove-100-angular.hdf5", "w") as file:
        file["train"], file["test"] = VECTORS, VECTORS[:10]
        file.attrs["distance"] = "angular"
    pd.DataFrame({"key": ITEMS, "embedding": list(VECTORS)}).to_parquet("embeddings.parquet")
    products = pd.DataFrame(VECTORS).add_prefix("dim_").assign(sku=ITEMS, price=9.99)
    products.to_csv("products.csv", index=False)
