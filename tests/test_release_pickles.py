"""Fits that version 0.1.0 pickled load with the same values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from release_pickles import PATH, read_values

from jaxfit.models.curve.model import _unpickled
from jaxfit.models.curve.tracing import Call

ENTRIES = pickle.loads(PATH.read_bytes())


@pytest.mark.parametrize("name", ENTRIES)
def test_pickle_loads_with_the_same_values(name):
    fit, x, expected = pickle.loads(ENTRIES[name])
    for field, actual in read_values(fit, x).items():
        if actual.dtype.kind == "f":
            rtol = 1e-5 if actual.dtype == "float32" else 1e-10
            assert_allclose(actual, expected[field], rtol=rtol, err_msg=field)
        else:
            assert_array_equal(actual, expected[field], err_msg=field)
    assert "3 series: 2 OK" in repr(fit)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).params, fit.params)


def test_a_stored_model_that_depends_on_the_size_of_x_loads():
    model = _unpickled(Call(lambda x, a: a * x / x.size, 1, (), None))
    assert_allclose(model([np.float32(2)], np.float32([1, 2]), []), [2, 4])
