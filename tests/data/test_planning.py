import math
import random
from pathlib import Path

import numpy as np
import pytest

from monai_dilated.data.audit import CaseSummary
from monai_dilated.data.cases import Case
from monai_dilated.data.description import Description
from monai_dilated.data.organs import organ_ids, organ_regions
from monai_dilated.data.planning import Choices, derive_patch, derive_plan, is_coarsened
from monai_dilated.data.tokens import derive_tokens
from monai_dilated.io.sources import Source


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


@pytest.mark.parametrize(("on_cpu", "extent_mm", "finest"), [(True, 400, 3.2), (False, 400, 0.8), (True, 50, 0.8)])
def test_only_large_scans_on_a_cpu_are_planned_coarser(on_cpu, extent_mm, finest):
    case = Case(*[Source("a", (Path("a.nii"),), "nifti")] * 2)
    scan = CaseSummary(case, 1, np.array([0.8, 0.8, 2]), np.full(3, extent_mm), np.ones(1), "MR", {1: 1.0}, "", "")
    spacing = derive_plan([scan], Description(), Choices(3, on_cpu=on_cpu)).spacing_mm
    assert min(spacing) == pytest.approx(finest, rel=0.03) and is_coarsened([scan], spacing) == (finest > 1)
    assert math.prod(derive_patch([scan], spacing, 3, on_cpu)) <= (64 * 64 * 48 if on_cpu else 96**3)
