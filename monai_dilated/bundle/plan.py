"""The plan: what training derives from the data once, and inference must repeat."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from monai_dilated.errors import InputError
from monai_dilated.io.scan import show_shape

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Intensity:
    """How voxel values are scaled for the network. With no `clip`, each scan is standardised by itself."""

    clip: tuple[float, float] | None = None
    mean: float = 0.0
    std: float = 1.0
    hounsfield: bool = False  # whether scans must be in Hounsfield units
    least_std: float = 0.0  # for colour pictures, in steps of 8 bits: one with less contrast is not stretched

    def __str__(self) -> str:
        return "clipped to {:g}..{:g} and standardised".format(*self.clip) if self.clip else "standardised scan by scan"


@dataclass(frozen=True)
class Label:
    id: int
    name: str
    volume_ml: tuple[float, float] | None = None  # smallest and largest among the training cases that have it
    merged_ids: tuple[int, ...] = ()  # further ids in the label files that count as this one


@dataclass(frozen=True)
class Plan:
    channels: int
    spacing_mm: tuple[float, ...]  # along the axes nearest to right, anterior and superior
    intensity: Intensity
    labels: tuple[Label, ...]  # one for each output of the network, background first
    pictures: bool = False  # whether the cases are pictures, or volumes
    ignore_label: int | None = None  # marks what was not annotated
    whole_slices: bool = False  # whether each slice is resized to the patch, whatever its spacing

    @property
    def label_ids(self) -> list[int]:
        return [label.id for label in self.labels]

    @property
    def resolution(self) -> str:
        return "slices resized whole" if self.whole_slices else f"{show_shape(self.spacing_mm)} mm"

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION} | asdict(self)

    @classmethod
    def from_json(cls, content: Any, path: Path) -> "Plan":
        def tuples(entries: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in entries.items()}

        try:
            fields = tuples(content)
            if fields.pop("format_version") > FORMAT_VERSION:
                raise InputError(f"{path}: was written by a newer monai_dilated. Upgrade the package.")
            fields["labels"] = tuple(Label(**tuples(label)) for label in fields["labels"])
            fields["intensity"] = Intensity(**tuples(fields["intensity"]))
            return cls(**fields)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: is not a plan that training wrote. Copy the bundle again.") from error
