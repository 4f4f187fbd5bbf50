"""Write the same keys and vectors in each format, with that format's own library."""

import json

import numpy as np
import pyarrow as pa


def as_table(keys, vectors):
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"key": keys, "embedding": lists})


def key_file(folder, keys):
    (path := folder / "keys.txt").write_text("\n".join(keys))
    return {"keys": path}


def npz(folder, keys, vectors):
    np.savez(path := folder / "v.npz", ids=keys, vectors=vectors)
    return path, {}


def npz_by_columns(folder, keys, vectors):
    np.savez_compressed(path := folder / "v.npz", np.asfortranarray(vectors))
    return path, key_file(folder, keys)


def safetensors(folder, keys, vectors):
    from safetensors.numpy import save_file

    save_file({"weight": vectors, "bias": vectors[0]}, path := folder / "v.safetensors")
    return path, key_file(folder, keys)


def hdf5(folder, keys, vectors):
    import h5py

    with h5py.File(path := folder / "v.hdf5", "w") as file:
        file["train"], file["test"], file["ids"] = vectors, vectors[:2], keys
    return path, {"array": "train"}


def _vecs(path, vectors):
    sizes = np.full((len(vectors), 1), vectors.shape[1], "<i4")
    np.hstack([sizes.view(np.uint8), vectors.view(np.uint8)]).tofile(path)
    return path


def fvecs(folder, keys, vectors):
    return _vecs(folder / "v.fvecs", vectors), key_file(folder, keys)


def bvecs(folder, keys, vectors):
    return _vecs(folder / "v.bvecs", vectors.astype(np.uint8)), key_file(folder, keys)


def feather(folder, keys, vectors):
    table, options = as_table(keys, vectors), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(path := folder / "v.feather", table.schema, options=options) as file:
        file.write_table(table, max_chunksize=2**14)
    return path, {}


def arrow_in_one_batch(folder, keys, vectors):
    table = as_table(keys, vectors)
    with pa.ipc.new_file(path := folder / "v.arrow", table.schema) as file:
        file.write_table(table)
    return path, {}


def hugging_face(folder, keys, vectors):
    """Lay out a data set as `save_to_disk` does, with a file that a later `map` has left."""
    (path := folder / "dataset" / "train").mkdir(parents=True)
    table, half = as_table(keys, vectors), len(keys) // 2
    parts = {"data-0.arrow": table[:half], "data-1.arrow": table[half:], "cache-7.arrow": table[:1]}
    for name, part in parts.items():
        with pa.ipc.new_stream(path / name, table.schema) as file:
            file.write_table(part, max_chunksize=1_000)
    listed = [{"filename": name} for name in parts if name.startswith("data")]
    (path / "state.json").write_text(json.dumps({"_data_files": listed}))
    (path / "dataset_info.json").write_text("{}")
    (path.parent / "dataset_dict.json").write_text('{"splits": ["train"]}')
    return path.parent, {}


def delta(folder, keys, vectors):
    from deltalake import write_deltalake

    write_deltalake(path := folder / "delta", as_table(["dead"], vectors[:1]))
    write_deltalake(path, as_table(keys, vectors), mode="overwrite")
    return path, {}


def hive(folder, keys, vectors):
    import pyarrow.parquet as pq

    shops = np.where(np.arange(len(keys)) < len(keys) // 2, "a", "b")
    table = as_table(keys, vectors).append_column("shop", pa.array(shops))
    pq.write_to_dataset(table, path := folder / "hive", ["shop"], use_threads=False)
    return path, {}


def json_object(folder, keys, vectors):
    with (path := folder / "v.json").open("w") as file:
        json.dump(dict(zip(keys, vectors.tolist(), strict=True)), file)
    return path, {}


def numbers_alone(folder, keys, vectors):
    np.savetxt(path := folder / "v.txt", vectors, fmt="%.1f")
    return path, key_file(folder, keys)


WRITERS = {
    it.__name__: it
    for it in (
        *(npz, npz_by_columns, safetensors, hdf5, fvecs, bvecs, feather, arrow_in_one_batch),
        *(hugging_face, delta, hive, json_object, numbers_alone),
    )
}
"""Each writer returns the path, and the options that it needs."""


def sample(rows, dimensions):
    """Draw keys and vectors of whole numbers, so that bytes hold them too."""
    vectors = np.random.default_rng(0).integers(1, 256, (rows, dimensions)).astype(np.float32)
    return [f"k{row}" for row in range(rows)], vectors
