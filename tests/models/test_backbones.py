import pytest
from keras import layers
from support.synthetic import make_patch_images

from keras_risan.models.backbones import small_cnn, vgg16
from keras_risan.models.inference import list_layers
from keras_risan.utils.errors import RisanError

IMAGES = make_patch_images(4)[0]


def get_filter_counts(network):
    return [layer.filters for layer in list_layers(network) if isinstance(layer, layers.Conv2D)]


def test_vgg16_has_the_published_layers_and_pads_small_images():
    network = vgg16(IMAGES[:, :28, :28])
    assert get_filter_counts(network) == [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6
    rates = [layer.rate for layer in network.layers if isinstance(layer, layers.Dropout)]
    assert rates == [0.3, *[0.4] * 7, 0.5]
    assert network.output_shape == (None, 512)


def test_width_multiplier_scales_every_convolution():
    assert get_filter_counts(vgg16(IMAGES, 1 / 16)) == [4] * 2 + [8] * 2 + [16] * 3 + [32] * 6
    with pytest.raises(RisanError, match="`width_multiplier`"):
        vgg16(IMAGES, 0)


def test_residual_blocks_have_three_convolutions_on_rectangular_images():
    network = small_cnn(IMAGES[:, :20], (4, 8), residual=True)
    assert get_filter_counts(network)[1:] == [4] * 3 + [8] * 3
    assert network(IMAGES[:, :20]).shape == (4, 8)
