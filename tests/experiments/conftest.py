import numpy as np
import pytest
from support.synthetic import make_logistic_data


@pytest.fixture
def small_table():
    x, y, _ = make_logistic_data(90)
    np.savez("data.npz", x=x, y=y)
    return "data.npz"
