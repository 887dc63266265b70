"""The HTML report: one file, with no script and nothing to fetch."""

import base64
import io
from dataclasses import replace
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from monai_dilated.data.views import draw_planes
from monai_dilated.errors import InputError, describe
from monai_dilated.evaluation.overlap import mean_of_present
from monai_dilated.evaluation.results import Results, Rows
from monai_dilated.evaluation.scores import Pair
from monai_dilated.io.colours import label_colours
from monai_dilated.io.scan import align
from monai_dilated.io.sources import read_scan


def render_report(results: Results, tables: dict[str, Rows], pictures: int) -> str:
    """`pictures` is how many of the worst cases are drawn."""
    pairs, dice = results.scores.pairs, results.scores.table("dice", results.targets)
    means = mean_of_present(dice[:, : len(results.labels)].T)
    cases = []
    for rank, case in enumerate(np.argsort(means, kind="stable")):  # cases with nothing to score come last
        rows = [results.scores.row(case, target) | {"name": target.name} for target in results.labels]
        worst = sorted((row for row in rows if row["status"] != "both empty"), key=lambda row: row["dice"])[:3]
        entry = {"name": pairs[case].truth.name, "dice": means[case], "worst": worst, "has_mask": pairs[case].mask}
        cases.append(entry | (_picture(pairs[case], results) if rank < pictures else {}))
    colours = label_colours([target.ids[0] for target in results.labels])
    spreads = [
        [(pair.truth.name, score) for pair, score in zip(pairs, column) if not np.isnan(score)] for column in dice.T
    ]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = lambda value, places=3: "n/a" if np.isnan(value) else f"{value:.{places}f}"
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        tables,
        cases=cases,
        spreads=spreads,
        labels=results.labels,
        colours={label: "#{:02x}{:02x}{:02x}".format(*rgb) for label, rgb in colours.items()},
        patients=results.patients.count,
        rules=results.rules,
        unit="px" if results.scores.has_pictures else "mm",
    )


def _picture(pair: Pair, results: Results) -> dict[str, Any]:
    """A scan that is absent or unreadable spoils no score, so the contours are then drawn on black."""
    file, mask, truth = pair.read(results.rules)
    voxels = np.broadcast_to(np.uint8(0), file.voxels.shape)
    note = "The scan was not given, so only the contours are drawn."
    try:
        if pair.scan is not None:
            voxels, note = align(read_scan(pair.scan, results.rules.orientation), file, "scan"), ""
    except InputError as error:
        note = f"Only the contours are drawn: {describe(error)}"
    if results.rules.only_named:
        mask, truth = (ids * np.isin(ids, list(results.rules.names)) for ids in (mask, truth))
    encoded = io.BytesIO()
    draw_planes(replace(file, voxels=voxels), mask, truth).save(encoded, "PNG", compress_level=3)
    return {"picture": base64.b64encode(encoded.getvalue()).decode(), "note": note}
