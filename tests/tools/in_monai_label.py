"""Segment with MONAI Label's own task for bundles: BUNDLE SCAN MASK. It runs in MONAI Label's environment."""

import shutil
import sys

from monailabel.tasks.infer.bundle import BundleInferTask

bundle, scan, mask = sys.argv[1:]
task = BundleInferTask(bundle, {})
assert task.is_valid()
result, _ = task({"image": scan, "device": "cpu", "result_extension": ".nii.gz"})
shutil.move(result, mask)
print(task.info()["labels"])
