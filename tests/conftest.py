import os

import pytest
import torch

from monai_dilated import segment, train
from monai_dilated.data.phantoms import phantom, write_phantoms
from monai_dilated.demo import SMALL_RECIPE
from tests.helpers import voxels

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores, and so do the programs that they start
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU here")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder, train=5)
    return folder


@pytest.fixture(scope="session")
def model(dataset, tmp_path_factory):
    """A small DilatedUNet that has learned the phantoms."""
    return train(dataset, tmp_path_factory.mktemp("runs") / "model", epochs=30, device="cpu", **SMALL_RECIPE)


@pytest.fixture
def scan():
    """An unseen phantom."""
    return phantom(100)[0]


@pytest.fixture(scope="session")
def mask(model):
    """What `model` makes of `scan`."""
    return voxels(segment(phantom(100)[0], model))
