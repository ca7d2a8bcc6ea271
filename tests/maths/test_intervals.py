import numpy as np
import pytest

from trimtab.maths.intervals import least_p_value, p_value


@pytest.mark.parametrize(("ours", "theirs", "p"), [(3, 3, 2 / 20), (2, 5, 2 / 21), (5, 2, 2 / 21)])
def test_the_least_p_value_is_that_of_a_clean_sweep(ours, theirs, p):
    assert p_value(np.arange(ours) + 9, np.arange(theirs)) == least_p_value(ours, theirs) == p
