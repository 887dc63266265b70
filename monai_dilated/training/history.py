"""The learning curve: a CSV file and a picture, and TensorBoard if asked."""

import math
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from monai_dilated.errors import InputError
from monai_dilated.io.pictures import write_picture
from monai_dilated.io.tables import write_csv

COLUMNS = ("step", "epoch", "minutes", "learning_rate", "loss", "validation_dice")
_PANEL, _MARGIN = (420, 260), 60


def tensorboard_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError("--tensorboard needs TensorBoard. Install it with pip install tensorboard.") from error
    return SummaryWriter


class History:
    def __init__(self, folder: Path, rows: list[dict[str, float]], tensorboard: bool) -> None:
        self.folder, self.rows = folder, rows
        first_new = int(rows[-1]["step"]) + 1 if rows else 0
        self._board = tensorboard_writer()(folder / "tensorboard", purge_step=first_new) if tensorboard else None

    def add(self, *values: float) -> None:
        row = dict(zip(COLUMNS, values, strict=True))
        self.rows.append(row)
        write_csv(self.folder / "history.csv", COLUMNS, self.rows)
        write_picture(self.folder / "history.png", self._draw())
        for name in COLUMNS[3:] if self._board else ():
            if not math.isnan(row[name]):
                self._board.add_scalar(name, row[name], row["step"])  # type: ignore[union-attr]

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _draw(self) -> Image.Image:
        (width, height), steps = _PANEL, self.rows[-1]["step"]
        picture = Image.new("RGB", (2 * (width + _MARGIN) + _MARGIN // 2, height + 3 * _MARGIN // 2), "white")
        draw = ImageDraw.Draw(picture)
        draw.font = ImageFont.load_default(14)
        for panel, (column, title) in enumerate((("loss", "Training loss"), ("validation_dice", "Validation Dice"))):
            left, bottom = _MARGIN + panel * (width + _MARGIN), height + _MARGIN * 2 // 3
            known = [row for row in self.rows if not math.isnan(row[column])]
            top = max(math.ceil(max((row[column] for row in known), default=1)), 1)
            draw.text((left, bottom - height - 12), f"{title} by step", "black", anchor="ls")
            for part in (0, 0.25, 0.5, 0.75, 1):
                draw.line((left, bottom - part * height, left + width, bottom - part * height), "#d5dae1")
                draw.text((left - 8, bottom - part * height), f"{part * top:g}", "black", anchor="rm")
                draw.text((left + part * width, bottom + 8), f"{part * steps:.0f}", "black", anchor="mt")
            points = [(left + row["step"] / steps * width, bottom - row[column] / top * height) for row in known]
            if len(points) > 1:
                draw.line(points, "#1f5fbf", 2)
            for x, y in points if len(points) < 30 else ():
                draw.ellipse((x - 3, y - 3, x + 3, y + 3), "#1f5fbf")
        return picture
