"""Each layer against its paper's equations, written out with einsum and loops."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from monai_dilated import NeighborhoodAttention
from monai_dilated.layers.convolution import BatchNormConv, InstanceNormConv
from monai_dilated.layers.coordinate_attention import CoordinateAttention
from monai_dilated.layers.linear import linear
from monai_dilated.layers.patches import PatchEmbedder, PatchExpand, PatchHead, PatchMerge
from monai_dilated.layers.pixel_transformer import PixelTransformer
from monai_dilated.layers.selective_kernel import SelectiveKernel
from monai_dilated.layers.transformer import TokenBlock
from tests.attention import reference

SIZES = {2: (6, 5), 3: (4, 5, 3)}
pytestmark = pytest.mark.parametrize("dims", [2, 3])
same = torch.testing.assert_close


def scrambled(layer):
    """Default norms and biases would hide a term that is missing."""
    torch.manual_seed(0)
    for name, value in layer.double().state_dict().items():
        if value.is_floating_point():
            value.uniform_(0.5, 1.5) if name.endswith("running_var") else value.normal_(0, 0.3)
    return layer


def image(channels, dims):
    return torch.randn(2, channels, *SIZES[dims], dtype=torch.float64)


def affine(layer, x):
    return x @ layer.weight.T + (0 if layer.bias is None else layer.bias)


def layer_norm(layer, x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * layer.weight + layer.bias


def batch_norm(layer, x):
    x = x.movedim(1, -1)
    flat = x.flatten(0, -2)
    mean, var = (flat.mean(0), flat.var(0, correction=0)) if layer.training else (layer.running_mean, layer.running_var)
    return ((x - mean) / (var + 1e-5).sqrt() * layer.weight + layer.bias).movedim(-1, 1)


def convolve(weight, x, dilation=1):
    return getattr(F, f"conv{x.ndim - 2}d")(x, weight, padding="same", dilation=dilation)


def block(layer, x, attend):
    q, k, v = (part.unflatten(-1, (2, -1)) for part in affine(layer.attn.qkv, layer_norm(layer.norm1, x)).chunk(3, -1))
    x = x + affine(layer.attn.proj, attend(q, k, v).flatten(-2))
    hidden = affine(layer.mlp.fc1, layer_norm(layer.norm2, x))
    return x + affine(layer.mlp.fc2, hidden * (1 + torch.erf(hidden / math.sqrt(2))) / 2)


def test_neighborhood_block(dims):
    layer, x = scrambled(TokenBlock(8, NeighborhoodAttention(dims, 8, 2, 3, 2), 12)), image(8, dims).movedim(1, -1)
    bias = layer.attn.position_bias.view(2, *[5] * dims)
    same(layer(x), block(layer, x, lambda *qkv: reference.attention(*qkv, [3] * dims, [2] * dims, bias)))


def test_linear_gives_the_same_on_its_route_for_many_tokens(dims):
    x, weight, bias = (torch.randn(s, requires_grad=True) for s in [(2, *[13] * dims, 8), (5, 8), (5,)])
    found, expected = linear(x, weight, bias), x @ weight.T + bias
    same(found, expected)
    grad = torch.randn_like(found)
    same(*(torch.autograd.grad(out, (x, weight, bias), grad) for out in (found, expected)), atol=1e-3, rtol=1e-4)


def test_patch_embedding_is_a_strided_convolution(dims):
    patch = (4, 2, 3)[:dims]
    layer, x = scrambled(PatchEmbedder(3, 8, patch)), image(3, dims)
    padded = F.pad(x, [side for n, p in zip(x.shape[:1:-1], patch[::-1]) for side in (0, -n % p)])
    weight = layer.proj.weight.view(8, *patch, 3).movedim(-1, 1)
    tokens = getattr(F, f"conv{dims}d")(padded, weight, layer.proj.bias, stride=patch).movedim(1, -1)
    same(layer(x), layer_norm(layer.norm, tokens))


def test_patch_merging_joins_neighbours(dims):
    layer, x = scrambled(PatchMerge(dims, 4)), torch.randn(2, *[4] * dims, 4, dtype=torch.float64)
    corners = [x[(slice(None), *(slice(i, None, 2) for i in at))] for at in itertools.product((0, 1), repeat=dims)]
    same(layer(x), affine(layer.reduction, layer_norm(layer.norm, torch.cat(corners, -1))))


def spread(parts, dims, size):
    out = torch.zeros(2, *(2 * n for n in parts[0].shape[1:-1]), parts[0].shape[-1], dtype=torch.float64)
    for at, part in zip(itertools.product((0, 1), repeat=dims), parts):
        out[(slice(None), *(slice(i, None, 2) for i in at))] = part
    return out[(slice(None), *map(slice, size))]


def test_patch_expanding_rearranges_to_twice_the_resolution(dims):
    layer, x, size = scrambled(PatchExpand(dims, 4)), image(8, dims).movedim(1, -1), [2 * n - 1 for n in SIZES[dims]]
    same(layer(x, size), layer_norm(layer.norm, spread(affine(layer.expand, x).split(4, -1), dims, size)))


def test_the_folded_head_equals_expansion_then_projection(dims):
    layer, x = scrambled(PatchHead(8, 3, [2] * dims)), image(8, dims).movedim(1, -1)
    size = [2 * n - 1 for n in SIZES[dims]]
    wide = spread([layer_norm(layer.norm, x) @ matrix.T for matrix in layer.expand], dims, size)
    same(layer(x, size), affine(layer.proj, wide).movedim(-1, 1))


@pytest.mark.parametrize("training", [True, False])
def test_convolution_with_batch_norm_folded_or_not(dims, training):
    layer, x = scrambled(BatchNormConv(dims, 3, 4)).train(training), image(3, dims)
    same(layer(x), batch_norm(layer.norm, convolve(layer.conv.weight, x)).relu())


def test_convolution_with_instance_norm(dims):
    layer, x = scrambled(InstanceNormConv(dims, 3, 4)), image(3, dims)
    normed = F.instance_norm(convolve(layer.conv.weight, x), weight=layer.norm.weight, bias=layer.norm.bias)
    same(layer(x), torch.maximum(normed, 0.01 * normed))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("dense", "kernels", "dilations"), [(True, (3, 5, 7), (1, 1, 1)), (False, (3, 3, 3), (1, 2, 3))]
)
def test_selective_kernel(dims, training, dense, kernels, dilations):
    layer, x = scrambled(SelectiveKernel(dims, 4, dense=dense)).train(training), image(4, dims)
    assert tuple(branch.conv.weight.shape[-1] for branch in layer.branches) == kernels
    split = [batch_norm(b.norm, convolve(b.conv.weight, x, d)).relu() for b, d in zip(layer.branches, dilations)]
    compact = affine(layer.fuse, sum(split).flatten(2).mean(2)).relu()
    scores = affine(layer.select, compact).exp().chunk(3, dim=1)
    same(layer(x), x + sum(torch.einsum("bc,bc...->bc...", s / sum(scores), u) for s, u in zip(scores, split)))


@pytest.mark.parametrize("training", [True, False])
def test_coordinate_attention(dims, training):
    layer, x, axes = scrambled(CoordinateAttention(dims, 8)).train(training), image(8, dims), "xyz"[:dims]
    means = [torch.einsum(f"bc{axes}->bc{a}", x) * n / math.prod(SIZES[dims]) for a, n in zip(axes, SIZES[dims])]
    f = batch_norm(
        layer.shared.norm, torch.einsum("hc,bcn->bhn", layer.shared.conv.weight.flatten(1), torch.cat(means, 2))
    )
    parts = (f * (f + 3).clamp(0, 6) / 6).split(SIZES[dims], 2)
    gates = [(g.weight[..., 0] @ part + g.bias[:, None]).sigmoid() for g, part in zip(layer.gates, parts)]
    same(layer(x), torch.einsum(f"bc{axes},{','.join('bc' + a for a in axes)}->bc{axes}", x, *gates))


def test_pixel_transformer(dims):
    def attend(q, k, v):
        weights = (torch.einsum("bihd,bjhd->bhij", q, k) / math.sqrt(6)).softmax(-1)
        return torch.einsum("bhij,bjhd->bihd", weights, v)

    def embedding(place):
        angles = [[p / 10000 ** (2 * i / (12 / dims)) for p in place] for i in range(6 // dims)]
        return [wave(angle) for row in angles for wave in (math.sin, math.cos) for angle in row]

    layer, x = scrambled(PixelTransformer(12, depth=2)), image(12, dims)
    places = torch.tensor([embedding(p) for p in itertools.product(*map(range, SIZES[dims]))], dtype=torch.float64)
    tokens = affine(layer.proj, x.flatten(2).mT) + places
    for each in layer.blocks:
        tokens = block(each, tokens, attend)
    same(layer(x), x + tokens.mT.reshape(x.shape))


def test_pixel_attention_keeps_nothing_quadratic(dims):
    layer, x, sizes = PixelTransformer(8, depth=1), torch.randn(1, 8, *[round(4096 ** (1 / dims))] * dims), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        layer(x)
    assert max(sizes) <= 3 * x.numel()


def test_tokens_of_the_wrong_shape_are_named(dims):
    with pytest.raises(ValueError, match=f"batch, {dims} spatial axes, 8"):
        NeighborhoodAttention(dims, 8, 2)(image(8, dims))
