"""The Ignite evaluator that segments a cohort."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from monai.engines import Evaluator, IterationEvents
from monai.inferers import Inferer
from monai.networks import eval_mode
from torch import Tensor, nn
from tqdm import tqdm

from monai_dilated.data.runs import Runs
from monai_dilated.errors import InputError, describe, root_cause
from monai_dilated.inference.inferer import plane_probabilities
from monai_dilated.inference.outputs import PROBABILITY_STEPS, OutputFolder
from monai_dilated.io.records import PROBABILITIES
from monai_dilated.io.sources import Source
from monai_dilated.transforms.grid import Grid


def predict_mask(
    item: dict, network: nn.Module, inferer: Inferer, postprocessing: Callable, **options: Any
) -> np.ndarray:
    """The label ids `(x, y, z)` of a preprocessed item, on its scan's grid."""
    with eval_mode(network):
        pred = inferer(item["image"][None], network, **options)[0]
    mask = np.asarray(postprocessing(item | {"pred": pred})["pred"])
    if mask.shape != (1, *item["image_scan"].shape):
        raise InputError(f"The result is {mask.shape}, not one mask on the scan's grid. Use StreamingInferer.")
    return mask[0].astype(np.min_scalar_type(int(mask.max())), copy=False)


class CohortEvaluator(Evaluator):
    """Segments scans, preprocessed by `dataset`, into `outputs`.

    While the network runs, threads read the next scan and write the last mask. A case that fails is named in
    `failures`, and the others go on.
    """

    outputs: OutputFolder

    def __init__(
        self,
        device: str | torch.device,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable,
        largest_component: bool = False,
    ) -> None:
        super().__init__(device, range(len(dataset)), decollate=False)
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.largest_component = largest_component
        self.failures: dict[str, str] = {}

    def segment(self, item: dict, **options: Any) -> np.ndarray:
        mask = predict_mask(item, self.network, self.inferer, self.postprocessing, **options)
        return Runs(mask).largest_pieces() if self.largest_component else mask

    def segment_all(self, sources: Sequence[Source]) -> None:
        if not sources:
            return
        self.dataset.data = [{"image": source} for source in sources]
        self.data_loader, self.state.epoch_length = range(len(sources)), len(sources)
        bar = tqdm(total=len(self.dataset), desc="Segmenting", unit="scan", smoothing=0)
        with bar as self._bar, ThreadPoolExecutor(1) as self._reader, ThreadPoolExecutor(1) as self._writer:
            self._reading = self._reader.submit(self._read, 0)
            self._writing: Future = self._writer.submit(lambda: None)
            self.run()
            self._writing.result()

    @contextmanager
    def attempt(self, source: Source) -> Iterator[None]:
        """Turn an error into a failure of this one case."""
        try:
            yield
        except Exception as error:
            cause = root_cause(error)
            message = describe(cause)
            if not isinstance(cause, (InputError, OSError)):
                message = f"{type(cause).__name__}: {message}"
            is_named = any(str(file.parent) in message for file in source.files[:1])
            self.failures[source.name] = message if is_named else f"{source.files[0]}: {message}"

    def _read(self, index: int) -> tuple[str, dict]:
        return self.outputs.stamp(self.dataset.data[index]["image"]), dict(self.dataset[index])

    def _iteration(self, engine: Any, index: Any) -> dict:
        source, reading = self.dataset.data[index]["image"], self._reading
        if index + 1 < len(self.dataset):
            self._reading = self._reader.submit(self._read, index + 1)
        with self.attempt(source):
            stamp, item = reading.result()
            options, probabilities = {}, None
            if PROBABILITIES in self.outputs.extras:
                probabilities, options["on_plane"] = self._probabilities(Grid.from_meta(item["image"].meta))
            mask, not_finite = self.segment(item, **options), int(item.pop("image").meta["not_finite"])
            self._writing.result()  # at most one case waits to be written
            self._writing = self._writer.submit(
                self._write, source, stamp, item["image_scan"], mask, not_finite, probabilities
            )
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        self._bar.update()
        return {}

    def _write(self, source: Source, *result: Any) -> None:
        with self.attempt(source):
            self.outputs.write(source, *result)

    def _probabilities(self, grid: Grid) -> tuple[np.ndarray, Callable[[int, Tensor], None]]:
        """An array `(x, y, z, classes)` that lies on disk, and the function that fills it plane by plane."""
        with tempfile.TemporaryFile(dir=self.outputs.folder) as file:
            array = np.memmap(file, np.uint16, "w+", shape=(*grid.scan_shape, len(self.outputs.plan.labels)), order="F")
        upright = grid.upright(np.moveaxis(array, -1, 0))

        def fill(z: int, logits: Tensor) -> None:
            plane = plane_probabilities(logits, upright.shape[2:0:-1]).mul_(PROBABILITY_STEPS).round_()
            upright[..., z] = plane.transpose(1, 2).cpu().numpy()

        return array, fill
