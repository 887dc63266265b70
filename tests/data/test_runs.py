import numpy as np
import pytest
from scipy import ndimage

from monai_dilated.data.runs import Runs


@pytest.mark.parametrize("seed", range(30))
def test_pieces_edges_and_means_are_scipys(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 14, 3)
    mask = (rng.integers(1, 4, shape) * (rng.random(shape) < rng.choice([0, 0.1, 0.3, 0.9]))).astype(np.uint8)
    runs, values, inner = Runs(mask), rng.normal(size=shape), tuple(slice(1, -1) if n > 1 else slice(1) for n in shape)
    for label in range(1, 4):
        pieces, count = ndimage.label(mask == label, np.ones((3, 3, 3)))
        sizes, own = np.bincount(pieces.ravel())[1:], runs.ids == label
        assert sorted(filter(None, np.bincount(runs.pieces[own], runs.lengths[own]))) == sorted(sizes)
        assert runs.at_edge[own].any() == (np.sum(mask[inner] == label) < sizes.sum())
        assert runs.mean(values, label) == (pytest.approx(values[mask == label].mean()) if count else None)
        kept = pieces[runs.largest_pieces() == label]
        assert len(kept) == sizes.max(initial=0) and len(set(kept)) == min(count, 1)
