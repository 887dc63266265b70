import pytest
import torch

from monai_dilated import DilatedUNet, NeighborhoodAttention, STCUNet
from monai_dilated.layers.coordinate_attention import CoordinateAttention
from monai_dilated.layers.pixel_transformer import PixelTransformer
from monai_dilated.layers.selective_kernel import SelectiveKernel


def of_kind(net, kind):
    return [module for module in net.modules() if isinstance(module, kind)]


@pytest.mark.parametrize(("size", "more_blocks"), [("tiny", 0), ("small", 2), ("large", 6)])
def test_sizes_have_swin_unets_parameters(size, more_blocks):
    block = 12 * 384**2 + 13 * 384 + 12 * 13**2
    with torch.device("meta"):
        count = sum(p.numel() for p in DilatedUNet(2, 3, 9, depths=size).parameters())
    assert round((count - more_blocks * block) / 1e6, 2) == 27.17


def test_every_second_block_is_dilated_as_in_the_paper():
    with torch.device("meta"):
        layers = of_kind(DilatedUNet(2, 1, 2), NeighborhoodAttention)
    assert [layer.dilation[0] for layer in layers] == [1, 8, 1, 4, 1, 2, 1, 1, 1, 2, 1, 4, 1, 8]
    assert [layer.num_heads for layer in layers[::2]] == [3, 6, 12, 24, 12, 6, 3]
    assert {layer.kernel_size for layer in layers} == {(7, 7)}


@pytest.mark.parametrize("skips", range(4))
def test_skips_are_added_from_the_finest_level(skips):
    net = DilatedUNet(2, 1, 2, 8, num_skips=skips)
    assert [stage.fuse is not None for stage in net.decoder[::-1]] == [level < skips for level in range(3)]
    assert net(torch.randn(1, 1, 33, 20)).shape == (1, 2, 33, 20)


@pytest.mark.parametrize("levels", [1, 2, 5])
def test_any_number_of_levels_with_settings_per_axis(levels):
    net = DilatedUNet(
        3, 1, 2, 4, [2] * levels, patch_size=(4, 2, 1), kernel_size=(5, 3, 1), dilations=[(2, 3, 1)] * levels
    )
    assert of_kind(net, NeighborhoodAttention)[1].dilation == (2, 3, 1)
    assert net.embed(torch.randn(1, 1, 9, 9, 9)).shape == (1, 3, 5, 9, 4)
    assert net(torch.randn(1, 1, 9, 9, 9)).shape == (1, 2, 9, 9, 9)


def test_checkpointing_saves_memory_and_keeps_the_gradients_under_drop_path():
    results, kept = [], []
    for use_checkpoint in (False, True):
        torch.manual_seed(0)
        net, sizes = DilatedUNet(2, 1, 2, 16, (2, 2), drop_path_rate=0.5, use_checkpoint=use_checkpoint), []
        x = torch.randn(4, 1, 64, 64)
        with torch.autograd.graph.saved_tensors_hooks(lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t):
            out = net(x)
        results.append(torch.autograd.grad(out.square().mean(), list(net.parameters())))
        kept.append(sum(sizes))
    torch.testing.assert_close(*results)
    assert kept[1] < kept[0] / 3
    assert not torch.equal(net(x), net(x)) and torch.equal(net.eval()(x), net(x))


def test_stcunet_has_the_papers_modules_in_the_papers_places():
    with torch.device("meta"):
        net = STCUNet(2, 1, 3)
    assert [type(module) for module in net.refine] == [SelectiveKernel] * 3 + [PixelTransformer] * 2
    assert [stage[1].conv.out_channels for stage in net.encoder] == [64, 128, 256, 512, 512]
    assert [len(module.blocks) for module in net.refine[3:]] == [4, 4]
    assert len(of_kind(net, CoordinateAttention)) == 4


def test_each_module_of_stcunet_has_a_switch():
    kinds = {"selective_kernel": SelectiveKernel, "pixel_transformer": PixelTransformer}
    kinds["coordinate_attention"] = CoordinateAttention
    for off in kinds:
        net = STCUNet.light(3, 1, 2, **{off: False})
        assert {name for name, kind in kinds.items() if not of_kind(net, kind)} == {off}
        assert net(torch.randn(1, 1, 9, 8, 7)).shape == (1, 2, 9, 8, 7)


@pytest.mark.parametrize(
    ("network", "wrong", "message"),
    [
        (DilatedUNet, {"spatial_dims": 4}, "spatial_dims must be an integer from 2 to 3"),
        (DilatedUNet, {"out_channels": 0}, "out_channels must be an integer of at least 1"),
        (DilatedUNet, {"kernel_size": 6}, "kernel_size must be odd"),
        (DilatedUNet, {"depths": "huge"}, "tiny, small, large"),
        (DilatedUNet, {"depths": ()}, "depths must be a list"),
        (DilatedUNet, {"num_heads": (5, 5, 5, 5)}, "multiple of num_heads"),
        (DilatedUNet, {"num_heads": (3, 6)}, "num_heads must be a list of 4"),
        (DilatedUNet, {"dilations": (1, 2)}, "one entry for each of the 4 levels"),
        (DilatedUNet, {"patch_size": (4, 4, 4)}, "patch_size must be a positive integer, or 2"),
        (DilatedUNet, {"num_skips": 4}, "num_skips must be an integer from 0 to 3"),
        (DilatedUNet, {"drop_path_rate": 1}, "drop_path_rate"),
        (DilatedUNet, {"conv_features": -1}, "conv_features"),
        (DilatedUNet, {"backend": "fast"}, "backend must be one of"),
        (STCUNet, {"in_channels": 1.5}, "in_channels must be an integer"),
        (STCUNet, {"features": (8,)}, "at least 2"),
        (STCUNet, {"features": 64}, "features must be a list"),
        (STCUNet, {"num_heads": 3}, "multiple of num_heads"),
    ],
)
def test_a_wrong_argument_is_named(network, wrong, message):
    with pytest.raises(ValueError, match=message), torch.device("meta"):
        network(**{"spatial_dims": 2, "in_channels": 1, "out_channels": 2} | wrong)
