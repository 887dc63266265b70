import math
import random

import pytest

from monai_dilated.data.organs import organ_ids, organ_regions
from monai_dilated.data.tokens import derive_tokens


@pytest.mark.parametrize(
    ("roi_size", "spacing_mm", "patch", "kernel", "levels"),
    [
        ((40, 56, 40), (1, 1, 1), [4, 4, 4], [5, 5, 5], 2),
        ((112, 112, 64), (1.4, 1.4, 3), [4, 4, 2], [5, 5, 5], 3),
        ((224, 224, 16), (0.6, 0.6, 5), [4, 4, 1], [5, 5, 3], 4),
    ],
)
def test_the_network_follows_the_spacing_and_the_patch(roi_size, spacing_mm, patch, kernel, levels):
    found = derive_tokens(roi_size, spacing_mm)
    assert (found["patch_size"], found["kernel_size"], len(found["depths"])) == (patch, kernel, levels)


@pytest.mark.parametrize("seed", range(20))
def test_a_dilated_window_fits_its_level(seed):
    rng = random.Random(seed)
    roi_size, levels = [rng.randint(1, 200) for _ in range(3)], rng.choice([None, 2, 3, 5])
    found = derive_tokens(roi_size, [rng.uniform(0.3, 8) for _ in range(3)], levels)
    assert len(found["dilations"]) == (levels or len(found["depths"]))
    for level, dilations in enumerate(found["dilations"]):
        for n, patch, kernel, dilation in zip(roi_size, found["patch_size"], found["kernel_size"], dilations):
            assert dilation == 1 or kernel * dilation <= math.ceil(n / patch / 2**level)


def test_an_organ_and_its_lesions_are_found_by_name():
    names = dict(
        enumerate(["background", "Kidney_L", "adrenal gland", "liver tumor", "Tumour", "renal cysts", "kidneys"])
    )
    assert organ_ids(names, "kidney") == ([1, 6], [4, 5]) and organ_ids(names, "lung") == ([], [])
    assert organ_regions({1: "kidney", 2: "tumour", 3: "cyst"}, "kidney") == {
        "kidney with tumour and cyst": [1, 2, 3],
        "tumour and cyst": [2, 3],
    }
