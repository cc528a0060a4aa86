import pytest
import torch

from fleetlearn.model_file import load_model
from fleetlearn.models.encoders import DeepConv
from fleetlearn.models.network import Network


@pytest.mark.parametrize("shape", [(32, 32, 3), (22, 22, 1), (23, 35, 3), (30, 47, 1)])
def test_deep_conv_sees_every_row_and_column(shape):
    torch.manual_seed(0)
    height, width, channels = shape
    encoder = DeepConv(shape)
    images = torch.rand(8, channels, height, width, requires_grad=True)
    assert encoder(images).shape == (8, 64)
    # Without the normalisations, through which any pixel reaches any output.
    maps = images
    for convolution, pool, *_ in encoder.blocks:
        maps = pool(convolution(maps))
    maps.square().sum().backward()
    seen = images.grad.abs().sum((0, 1))
    assert seen.sum(0).all() and seen.sum(1).all()


@pytest.mark.parametrize(("widths", "least"), [([8], 4), ([8, 8], 8), ([8, 8, 8], 14), ([8, 8, 8, 8], 22)])
def test_deep_conv_names_the_smallest_image_that_it_takes(widths, least):
    assert DeepConv((least, least, 3), widths)(torch.rand(2, 3, least, least)).isfinite().all()
    for shape in (least - 1, 40, 3), (40, least - 1, 3), (40, 40):
        with pytest.raises(ValueError, match=f"deep-conv needs .* sides of {least} or more"):
            DeepConv(shape, widths)


def test_vision_shares_fewer_weights_than_conv():
    assert Network(load_model("vision", 0)).layout.parts["camera"].size < 155_152
