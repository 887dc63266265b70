"""All our metrics against MONAI's HD95 alone, at 512x512x150: `python benchmarks/metrics.py MASK TRUTH`.

MASK and TRUTH are one case with 13 organs; both are resampled to that size.
"""

import sys
import time
import warnings

import nibabel as nib
import numpy as np
import torch
from monai.metrics import compute_hausdorff_distance
from timing import median_seconds, peak_gigabytes

from monai_dilated.evaluation.metrics import Geometry, score_labels
from monai_dilated.transforms.resample import resample_labels

SHAPE = (512, 512, 150)


def main():
    warnings.simplefilter("ignore")
    images = [nib.load(path) for path in sys.argv[1:3]]
    mask, truth = (resample_labels(np.asarray(image.dataobj).astype(np.uint8), SHAPE) for image in images)
    spacing = np.array(images[1].header.get_zooms()) * images[1].shape / SHAPE
    geometry = Geometry(SHAPE, np.diag(spacing))
    ours = median_seconds({"ours": lambda: score_labels(mask, truth, geometry, 1.0)})["ours"]
    print(f"all metrics: {ours:.2f} s; the process peaked at {peak_gigabytes():.2f} GB")

    rows = score_labels(mask, truth, geometry, 1.0)
    one_hot = [
        torch.from_numpy(np.stack([np.ascontiguousarray(ids == i) for i in rows]))[None] for ids in (mask, truth)
    ]
    started = time.perf_counter()
    distances = compute_hausdorff_distance(*one_hot, include_background=True, percentile=95, spacing=spacing.tolist())
    theirs = time.perf_counter() - started
    gap = (distances[0] - torch.tensor([row["hd95_mm"] for row in rows.values()])).abs().max()
    print(
        f"MONAI's HD95 of {len(rows)} organs: {theirs:.1f} s ({theirs / ours:.1f}x); it differs by at most {gap:.1e} mm"
    )


if __name__ == "__main__":
    main()
