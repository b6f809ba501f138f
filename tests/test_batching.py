"""Kernels give the same answers however a batch is cut up, and do not pile up without limit."""

import numpy as np
import pytest

from likelab.inference.runtime import batching


@pytest.mark.parametrize("count", [1, 15, 16, 17, 300, 3000])
def test_any_number_of_members_comes_back_in_order(count):
    scaled = batching.kernel(lambda factor, row: (factor * row, row.sum()))
    rows = np.arange(2.0 * count).reshape(count, 2)
    doubled, sums = scaled(np.float64(2), rows)
    assert np.array_equal(doubled, 2 * rows) and np.array_equal(sums, rows.sum(axis=1))


def test_old_kernels_are_dropped_when_memory_maps_run_short(monkeypatch):
    monkeypatch.setattr(batching, "_jitted", [])
    traces = []
    double = batching.compiled(lambda values: traces.append(len(values)) or 2 * values)
    for size, crowded in ((1, False), (1, False), (2, True), (1, False)):
        monkeypatch.setattr(batching, "_short_of_memory_maps", lambda crowded=crowded: crowded)
        assert list(np.asarray(double(np.ones(size)))) == [2] * size
    assert traces == [1, 2, 1]
