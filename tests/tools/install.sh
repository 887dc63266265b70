#!/usr/bin/env bash
# Make an environment for MONAI Label and one for MONAI Deploy in the folder $1. Then:
#     MONAI_TOOLS=$1 pytest -m slow tests/tools
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)

python3 -m venv "$1/label"
python3 -m venv "$1/deploy"
"$1/label/bin/pip" install --quiet torch==2.14.1 torchvision==0.29.1 --editable "$source"
"$1/deploy/bin/pip" install --quiet torch==2.13.0 --editable "$source"
# MONAI Label's full list brings SAM 2 and its server's needs. These are what its inference imports.
"$1/label/bin/pip" install --quiet --no-deps monailabel==0.8.5
"$1/label/bin/pip" install --quiet itk pynrrd pydantic-settings scikit-image shapely opencv-python-headless requests pyyaml expiring_dict
"$1/deploy/bin/pip" install --quiet monai-deploy-app-sdk==4.0.0 pydicom highdicom
