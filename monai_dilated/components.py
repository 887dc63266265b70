"""What configs may name in `_target_`. MONAI finds a short name only in a module that is already imported."""

from monai_dilated.inference.cohort import CohortEvaluator
from monai_dilated.inference.inferer import StreamingInferer
from monai_dilated.inference.pieces import DropStrayPiecesd
from monai_dilated.training.finetune import starting_network
from monai_dilated.training.loss import BalancedDiceCELoss
from monai_dilated.training.optimizer import MuonAdamW
from monai_dilated.training.sampler import PatchSampler
from monai_dilated.training.schedule import WarmupPolynomial
from monai_dilated.training.trainer import PatchTrainer
from monai_dilated.training.validation import CaseValidator
from monai_dilated.transforms.augment import PatchAugmentation
from monai_dilated.transforms.preprocess import LoadScand, ToNetworkGridd

__all__ = [
    "BalancedDiceCELoss",
    "CaseValidator",
    "CohortEvaluator",
    "DropStrayPiecesd",
    "LoadScand",
    "MuonAdamW",
    "PatchAugmentation",
    "PatchSampler",
    "PatchTrainer",
    "StreamingInferer",
    "ToNetworkGridd",
    "WarmupPolynomial",
    "starting_network",
]
