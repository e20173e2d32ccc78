import numpy as np
import pytest

from keras_risan.models.layers.dense import MemberDense


@pytest.mark.parametrize("member_axis_size", [1, 2])
def test_each_member_applies_its_own_gate_kernel_and_bias(member_axis_size):
    rng = np.random.default_rng(0)
    x, layer = rng.normal(size=(5, member_axis_size, 3)), MemberDense(4, 2, gate_speed=0.5)
    layer.build(x.shape)
    kernel, bias, gate = (rng.normal(size=weight.shape) for weight in layer.weights)
    layer.set_weights([kernel, bias, gate])
    expected = np.einsum("bmi,miu->bmu", x * np.exp(0.5 * gate[..., 0]), kernel) + bias
    np.testing.assert_allclose(layer(x), expected, atol=1e-5)
