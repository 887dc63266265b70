"""To the network's grid and back, against SciPy and whole-volume resampling."""

import itertools
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.data import MetaTensor, list_data_collate
from monai.inferers import sliding_window_inference
from monai.transforms import Flipd
from scipy import ndimage

from monai_dilated.components import StreamingInferer, ToNetworkGridd
from monai_dilated.transforms.grid import Grid
from monai_dilated.transforms.resample import resample_image, resample_labels
from tests.helpers import ROOT, python, refused

UNSCALED = {"clip": (-1e6, 1e6)}
AXIS_ORDERS = [
    np.column_stack([order, signs]).astype(float)
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def on_grid(values, affine, spacing, roi_size):
    image = MetaTensor(values, affine=torch.tensor(affine), meta={"original_affine": affine})
    return ToNetworkGridd("image", spacing, UNSCALED, roi_size)({"image": image})["image"]


def random_affine(rng, shape):
    upright = nib.affines.from_matvec(nib.eulerangles.euler2mat(*rng.uniform(-0.3, 0.3, 3)), rng.uniform(-99, 99, 3))
    turned = upright @ nib.orientations.inv_ornt_aff(AXIS_ORDERS[rng.integers(48)], shape)
    return turned @ np.diag([*rng.uniform(0.6, 3, 3), 1])


def world(affine, shape):
    return nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


@pytest.mark.parametrize("seed", range(12))
def test_the_grids_affine_says_where_its_values_came_from(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(30, 50, 3))
    affine, slope = random_affine(rng, shape), rng.normal(size=3)
    image = on_grid(world(affine, shape) @ slope, affine, (1.5, 1.2, 2.0), (8, 8, 8))
    assert nib.aff2axcodes(image.affine.numpy()) == ("R", "A", "S")
    error = image[0].numpy() - world(image.affine.numpy(), image.shape[1:]) @ slope
    assert abs(error[3:-3, 3:-3, 3:-3].mean()) < 0.03 and abs(error[3:-3, 3:-3, 3:-3]).max() < 0.5


@pytest.mark.parametrize("seed", range(30))
def test_enlarging_is_scipys_linear_zoom_even_from_or_to_one_voxel(seed):
    rng = np.random.default_rng(seed)
    old = rng.choice([1, 1, 2, 5, 9], 3)
    new, values = old + rng.choice([0, 0, 3, 8], 3), rng.normal(size=old)
    expected = ndimage.zoom(values, new / old, order=1, grid_mode=True, mode="nearest")
    np.testing.assert_allclose(resample_image(values, new.tolist(), lambda x: x), expected, atol=1e-5)


@pytest.mark.parametrize("axis", range(3))
def test_shrinking_one_axis_to_a_voxel_leaves_the_others_alone(axis):
    values = np.random.default_rng(0).normal(size=(6, 7, 8)).take([0], axis)
    found = resample_image(values.repeat(3, axis), values.shape, lambda x: x)
    np.testing.assert_allclose(found, values, atol=1e-5)


def test_labels_take_the_nearest_voxel():
    labels = np.random.default_rng(0).integers(9, size=(9, 15, 7))
    expected = F.interpolate(torch.tensor(labels)[None, None].double(), (20, 4, 7), mode="nearest-exact")[0, 0]
    assert np.array_equal(resample_labels(labels, (20, 4, 7)), expected)


@pytest.mark.parametrize("seed", range(24))
def test_the_mask_is_the_argmax_of_fully_resampled_logits(seed):
    def network(x):  # each voxel's logits depend on its value alone, so no window changes them
        return torch.cat([torch.sin(x * (3 + i) + i) for i in range(5)], dim=1)

    rng = np.random.default_rng(seed)
    shape, roi_size = tuple(rng.integers(1, 30, 3)), rng.integers(4, 24, 2 + seed % 2).tolist()
    affine, values = random_affine(rng, shape), ndimage.gaussian_filter(rng.normal(size=shape), 2) * 9
    image = on_grid(values, affine, rng.uniform(0.7, 3, 3), roi_size)
    ids = np.array([0, 1, 2, 7, 300])
    found = StreamingInferer(roi_size, ids.tolist(), overlap=rng.choice([0, 0.25, 0.5]))(image[None], network)
    assert found.shape == (1, 1, *shape) and np.allclose(found.affine, affine)

    # The oracle goes through world space, and knows nothing of the order of the axes.
    places = nib.affines.apply_affine(np.linalg.inv(image.affine.numpy()), world(affine, shape))
    logits = network(image.as_tensor()[None])[0].double().numpy()
    full = np.stack([ndimage.map_coordinates(c, np.moveaxis(places, -1, 0), order=1, mode="nearest") for c in logits])
    clear = np.diff(np.sort(full, axis=0)[-2:], axis=0)[0] > 1e-4
    assert clear.mean() > 0.9 and np.array_equal(found[0, 0].numpy()[clear], ids[full.argmax(0)][clear])


def test_a_cube_does_not_shift_on_an_awkward_grid():
    cube = np.zeros((100, 101, 107), np.float32)
    cube[:40, 30:61, 50:] = 1
    cube[-1, -1, 0] = 0.01
    image = on_grid(cube, np.eye(4), (1.2, 1.01, 0.9), (64, 64, 64))
    found = StreamingInferer((64, 64, 64), [0, 1])(image[None], lambda x: torch.cat([0.5 - x, x - 0.5], 1))[
        0, 0
    ].numpy()
    assert ndimage.find_objects(found) == [(slice(0, 40), slice(30, 61), slice(50, 107))]


@pytest.mark.parametrize("roi_size", [(16, 16), (16, 16, 16)])
def test_windows_are_blended_as_monai_blends_them(roi_size):
    torch.manual_seed(0)
    network, values = getattr(torch.nn, f"Conv{len(roi_size)}d")(1, 3, 5, padding=2), torch.randn(32, 24, 32)
    image, planes = on_grid(values, np.eye(4), (1, 1, 1), roi_size), []
    inferer = StreamingInferer(roi_size, [0, 1, 2], overlap=0.5, precision="float32")
    inferer(image[None], network, on_plane=lambda z, logits: planes.append(logits))
    bell = torch.exp(-0.5 * ((torch.arange(16) - 7.5) / 2) ** 2)
    weights = torch.einsum(",".join("xyz"[: len(roi_size)]), *[bell] * len(roi_size))
    batch = values[None, None] if len(roi_size) == 3 else values.permute(2, 0, 1)[:, None]
    expected = sliding_window_inference(batch, roi_size, 4, network, 0.5, roi_weight_map=weights).detach()
    expected = expected[0].permute(3, 2, 1, 0) if len(roi_size) == 3 else expected.permute(0, 3, 2, 1)
    torch.testing.assert_close(torch.stack(planes), expected, atol=1e-4, rtol=1e-4)


def test_a_2d_network_sees_axial_slices_with_their_neighbours():
    def network(x):
        seen.extend(x[:, :, 0, 0].tolist())
        return x[:, :2]

    seen, head_first = [], nib.affines.from_matvec(np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]]))
    values = np.arange(3.0)[:, None, None] * np.ones((3, 8, 8))
    StreamingInferer((8, 8), [0, 1], context_slices=1)(on_grid(values, head_first, (1, 1, 0.2), (8, 8))[None], network)
    assert seen == [[2, 2, 1], [2, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("width", "stretch", "windows"), [(20, 0, [32]), (50, 0, [32, 32]), (50, 1, [64]), (70, 1, [32] * 3)]
)
def test_air_is_passed_over_and_a_window_stretches_to_save_one(width, stretch, windows):
    def network(x):
        seen.append(x.shape[2])
        return torch.cat([0.5 - x, x - 0.5], 1)

    seen, values = [], np.zeros((200, 100, 1), np.float32)
    values[120 : 120 + width, 5:25] = 1
    found = StreamingInferer((32, 32), [0, 1], stretch=stretch)(
        on_grid(values, np.eye(4), (1, 1, 1), (32, 32))[None], network
    )
    assert seen == windows and np.array_equal(found[0, 0], values)


def test_mirroring_swaps_the_sides_back():
    def network(x):  # class 1 in the left half, class 2 in the right
        side = torch.linspace(-1, 1, x.shape[2])[:, None]
        return torch.cat([0.5 - x, x - 0.5 - 0.1 * side * x, x - 0.5 + 0.1 * side * x], 1)

    values = (np.random.default_rng(0).random((8, 8, 2)) > 0.3).astype(np.float32)
    image = on_grid(values, np.eye(4), (1, 1, 1), (8, 8))[None]
    found = StreamingInferer((8, 8), [0, 1, 2], mirror=True, flip_axes=[0, 1], mirrored_classes=[0, 2, 1])(
        image, network
    )
    assert np.array_equal(found[0, 0], values * np.repeat([1, 2], 4)[:, None, None])
    with refused("trained without flip_axes"):
        StreamingInferer((8, 8), [0, 1], mirror=True)


def test_geometry_survives_collation_and_a_later_spatial_transform_is_refused():
    image, inferer = (
        on_grid(np.ones((9, 8, 7)), np.diag([-2.0, 2, 2, 1]), (1, 1, 1), (8, 8)),
        StreamingInferer((8, 8), [0]),
    )
    batch = list_data_collate([image])
    assert Grid.from_meta(batch.meta).shape == (18, 16, 7) and inferer(batch, torch.abs).shape == (1, 1, 9, 8, 7)
    with refused("moved or resized"):
        inferer(Flipd("image", 0)({"image": image})["image"][None], torch.abs)
    with refused("has no affine"):
        ToNetworkGridd("image", (1, 1, 1), UNSCALED, (8, 8))({"image": MetaTensor(torch.ones(4, 4, 4))})


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_does_not_grow_with_classes_times_volume():
    script = """
import numpy as np, torch
from benchmarks.timing import peak_gigabytes
from tests.transforms.test_geometry import StreamingInferer, on_grid
values, before = np.linspace(0, 9, 64 * 64 * 1200).reshape(64, 64, 1200), peak_gigabytes()
for roi_size in [(64, 64), (64, 64, 16)]:
    network = getattr(torch.nn, f"Conv{len(roi_size)}d")(1, 100, 1)
    StreamingInferer(roi_size, range(100))(on_grid(values, np.eye(4), (1, 1, 1), roi_size)[None], network)
print(peak_gigabytes() - before)
"""
    assert float(python("-c", script, cwd=ROOT).stdout) < 0.6  # all the logits would take 2 GB
