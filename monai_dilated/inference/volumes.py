"""The rows of `volumes.csv`: each label's size and mean intensity, with flags for review."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from monai_dilated.bundle.plan import Label
from monai_dilated.data.runs import Runs
from monai_dilated.io.scan import Scan

COLUMNS = ("case", "label", "name", "voxels", "volume_ml", "mean_intensity", "flags", "model")
_STRAY_SHARE = 0.05  # of a label, outside its largest piece
_SIZE_FACTOR = 1.5  # beyond the smallest or largest of the training cases


def measure(mask: np.ndarray, scan: Scan, labels: Sequence[Label], not_finite: int) -> list[dict[str, Any]]:
    runs, values, rows = Runs(mask), np.asfortranarray(scan.voxels[0]), []
    for label in labels[1:]:
        own = runs.ids == label.id
        voxels, is_cut = int(runs.lengths[own].sum()), bool(runs.at_edge[own].any())
        size, (low, high) = voxels * scan.voxel_ml, label.volume_ml or (0, np.inf)
        flags = {
            "missing": not voxels,
            "cut off by the edge of the scan": is_cut,
            "in pieces": voxels and runs.lengths[own & ~runs.in_largest_piece].sum() > _STRAY_SHARE * voxels,
            "smaller than in training": not is_cut and 0 < size < low / _SIZE_FACTOR,
            "larger than in training": size > high * _SIZE_FACTOR,
            f"{not_finite} NaN or infinite voxels in the scan": not_finite,
        }
        mean = runs.mean(values, label.id)
        rows.append(
            {
                "label": label.id,
                "name": label.name,
                "voxels": voxels,
                "volume_ml": None if scan.is_picture else round(size, 3),
                "mean_intensity": None if mean is None else float(f"{mean:.6g}"),
                "flags": "; ".join(flag for flag, is_raised in flags.items() if is_raised),
            }
        )
    return rows
