from pathlib import Path

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from tests.docs.shop_files import ITEMS, USERS, write_shop


def prepare(stack):
    write_shop()
    Path("seen.txt").write_text("22752\n21730\n")
    events = np.random.default_rng(0).random((len(USERS), len(ITEMS))) < 0.3
    with threadpool_limits(1):
        model = AlternatingLeastSquares(factors=16, iterations=3, num_threads=1, random_state=0)
        model.fit(csr_matrix(events, dtype=np.float32), show_progress=False)
    return {"als_model": model, "item_ids": ITEMS, "user_ids": USERS}
