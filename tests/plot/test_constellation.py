import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from itlearn.plot import constellation


def test_received_signal_is_rescaled_and_an_outlier_does_not_widen_the_axes(rng):
    symbols = rng.choice([1, 1j, -1, -1j], 1000)
    received = 1e6 * symbols.astype(np.complex64)
    received[0] = 1e12
    ax = constellation(Figure().subplots(), symbols, received=received)
    before, after = (collection.get_offsets() for collection in ax.collections)
    assert_allclose(after, np.column_stack([symbols.real, symbols.imag]))
    assert_allclose(before[1:], after[1:])
    assert ax.get_xlim() == ax.get_ylim() == pytest.approx((-1.5, 1.5))


def test_zero_signal_is_drawn_and_nan_is_refused():
    assert constellation(Figure().subplots(), np.zeros(9, complex)).get_xlim() == (-1, 1)
    with pytest.raises(ValueError, match=r"signal contains NaN \(row 1"):
        constellation(Figure().subplots(), [1j, complex(0, np.nan)])
