"""The Ignite trainer."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from monai.losses import DeepSupervisionLoss
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from monai_dilated.errors import InputError
from monai_dilated.runtime import autocast, check_precision, compute_dtype
from monai_dilated.shards import current_shard
from monai_dilated.training.loss import BalancedDiceCELoss
from monai_dilated.training.sampler import PatchSampler
from monai_dilated.training.schedule import Budget


class PatchTrainer(SupervisedTrainer):
    """MONAI's trainer with a step of its own: MONAI's has mixed precision on CUDA alone.

    Args:
        max_epochs: None for as many as the time allows.
        patches: the batches.
        augmentation: from crops of images and labels to patches.
        schedule: from the progress of the run, 0 to 1, to a factor on the learning rate.
        max_grad_norm: gradients are scaled down to this norm.
        seed: step `i` draws its random numbers from `seed`, `i` and the process's rank alone.
    """

    def __init__(
        self,
        device: str | torch.device,
        max_epochs: int | None,
        patches: PatchSampler,
        augmentation: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_function: Callable,
        schedule: Callable[[float], float],
        inferer: Inferer | None = None,
        precision: str = "auto",
        max_grad_norm: float = 1.0,
        seed: int = 0,
        train_handlers: Sequence | None = None,
    ) -> None:
        length = patches.epoch_length
        super().__init__(
            device, max_epochs or sys.maxsize // length, patches, network, optimizer, loss_function, length,
            inferer=inferer, train_handlers=train_handlers, decollate=False,
        )  # fmt: skip
        self.augmentation, self.schedule, self.precision = augmentation, schedule, check_precision(precision)
        self.patches, self.max_grad_norm, self.seed = patches, max_grad_norm, seed
        self.budget = Budget(max_epochs and max_epochs * length, None, 0.0)
        self.base_rates = [group["lr"] for group in optimizer.param_groups]
        self.ignores = False  # whether a class after the last marks voxels that were not annotated
        # float16 needs its loss scaled up, or small gradients would vanish.
        self.loss_scaler = torch.GradScaler(enabled=compute_dtype(self.state.device, precision) == torch.float16)
        self.shard, self._forward = current_shard(), network

    def run(self) -> None:  # type: ignore[override]
        self.patches.hold_on(self.state.device)
        self.budget.resume()
        self._forward = DistributedDataParallel(self.network) if self.shard.count > 1 else self.network
        try:
            super().run()
        except torch.OutOfMemoryError:
            size = self.patches.batch_size
            lower = (
                f"--batch_size (it is {size})" if size > 1 else f"--roi_size (it is {self.patches.roi_size.tolist()})"
            )
            raise InputError(
                f"The GPU ran out of memory. Close other programs that use it, or lower {lower}."
            ) from None
        finally:
            self._forward = self.network  # torch can deadlock if the wrapper outlives the process group

    def snapshot(self) -> dict[str, Any]:
        """No random state is kept: each step seeds itself."""
        states = {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}
        return states | {
            "step": self.state.iteration,
            "progress": self.budget.progress,
            "elapsed_s": self.budget.elapsed_s(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.network.load_state_dict(snapshot["network"])
        self.optimizer.load_state_dict(snapshot["optimizer"])
        self.budget.restore(snapshot["progress"], snapshot["elapsed_s"])
        self.state.iteration = self.patches.first_step = snapshot["step"]
        self.state.epoch = snapshot["step"] // self.state.epoch_length

    def _iteration(self, engine: Any, batchdata: dict[str, Tensor]) -> dict:
        device, step = self.state.device, self.state.iteration
        torch.manual_seed(int(np.random.SeedSequence([self.seed, step, self.shard.rank]).generate_state(1)[0]))
        for group, rate in zip(self.optimizer.param_groups, self.base_rates):
            group["lr"] = rate * self.schedule(self.budget.progress)
        if isinstance(self.loss_function, BalancedDiceCELoss):
            self.loss_function.progress = self.budget.progress

        image, label = self.augmentation(batchdata["image"].to(device), batchdata["label"].to(device))
        self.network.train()
        self.optimizer.zero_grad()
        with autocast(device, self.precision):
            logits = self.inferer(image, self._forward)
        loss = self._loss(logits, label)
        self.loss_scaler.scale(loss).backward()
        self.loss_scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), self.max_grad_norm, foreach=True)
        if not (loss if self.loss_scaler.is_enabled() else loss + norm).isfinite():  # the scaler skips an overflow
            raise InputError(
                f"The loss stopped being a number at step {step}. Train into a new folder with a lower --learning_rate."
            )
        self.loss_scaler.step(self.optimizer)
        self.loss_scaler.update()

        self.state.output = {"image": image, "label": label, "loss": loss.item()}
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        self.budget.advance(step)
        return self.state.output

    def _loss(self, logits: Tensor | list[Tensor], label: Tensor) -> Tensor:
        def of_level(level: Tensor, target: Tensor) -> Tensor:
            if self.ignores:  # sure and right about background, such voxels add nothing to any loss or gradient
                unknown = target == level.shape[1]
                sure = 30.0 * (torch.arange(level.shape[1], device=level.device) == 0)
                level, target = level.where(~unknown, sure.view(-1, *(1,) * (level.ndim - 2))), target * ~unknown
            return self.loss_function(level.float(), target).mean()

        if isinstance(logits, Tensor):
            return of_level(logits, label)
        return DeepSupervisionLoss(of_level)(logits, label.float())  # type: ignore[arg-type]
