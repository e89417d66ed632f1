import numpy as np
import pytest
from scipy import ndimage

from itlearn.imaging._level import Level


def test_antialiasing_matches_scipy_and_does_not_spread_nan(rng):
    values = expected = rng.random((6, 7, 8), np.float32)
    for axis in range(3):
        expected = ndimage.correlate1d(
            expected, np.array([-1, 2, 6, 2, -1]) / 8, axis, mode="nearest"
        )
    assert Level(values, np.eye(4)).suppress_aliasing().values == pytest.approx(expected, abs=1e-5)
    values[3, 3, 3] = np.nan
    assert np.isnan(Level(values, np.eye(4)).suppress_aliasing().values).sum() == 1
