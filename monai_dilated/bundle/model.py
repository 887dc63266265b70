"""Finding bundles, and opening a trained one."""

import hashlib
from pathlib import Path

from torch import nn

from monai_dilated.bundle.config import read_json
from monai_dilated.bundle.plan import Plan
from monai_dilated.errors import InputError
from monai_dilated.io.records import RUN_RECORD
from monai_dilated.nets.weights import read_weights

INFERENCE_ENTRIES = ("network_def", "preprocessing", "inferer", "postprocessing")
WEIGHTS, PLAN = Path("models/model.pt"), Path("models/plan.json")


def find_config(bundle: str | Path, name: str) -> Path:
    """`configs/<name>` of a bundle, given as a folder or as the name of one that comes with the package."""
    package = Path(__file__).parents[1]
    shipped = (package if (package / "bundles").is_dir() else package.parent) / "bundles"  # in a wheel, or a checkout
    for folder in (Path(bundle).expanduser(), shipped / bundle):
        if (folder / "configs" / name).is_file():
            return folder / "configs" / name
    names = ", ".join(sorted(path.parents[1].name for path in shipped.glob(f"*/configs/{name}")))
    raise InputError(
        f"{bundle}: is not a bundle with configs/{name}. Give a training run's folder"
        + (f" or one of {names}." if names else ".")
    )


def require(root: Path, part: Path) -> Path:
    if not (root / part).is_file():
        raise InputError(
            f"{root / part}: is missing, so this bundle has no trained weights. Use a training run's folder."
        )
    return root / part


def read_plan(root: Path) -> Plan:
    path = require(root, PLAN)
    return Plan.from_json(read_json(path), path)


def is_unfinished(root: Path) -> bool:
    """Whether the run that writes this bundle is still going, or was stopped."""
    return (root / RUN_RECORD).is_file() and not read_json(root / RUN_RECORD).get("finished")


def load_weights(network: nn.Module, root: Path) -> nn.Module:
    """Strictly: every tensor of the network, with its shape, and no other."""
    path = require(root, WEIGHTS)
    try:
        weights = read_weights(path)
    except ValueError as error:
        raise InputError(str(error)) from error
    own, found = (
        {name: tuple(value.shape) for name, value in state.items()} for state in (network.state_dict(), weights)
    )
    if wrong := [name for name in own | found if own.get(name) != found.get(name)]:
        raise InputError(
            f"{path}: does not fit network_def: {wrong[0]} is {found.get(wrong[0], 'absent')} in the file and "
            f"{own.get(wrong[0], 'absent')} in the network. Use the weights and the config of one training run."
        )
    network.load_state_dict(weights)
    return network


def weights_digest(root: Path) -> str:
    digest = hashlib.sha256()
    with require(root, WEIGHTS).open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
