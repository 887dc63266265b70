"""Means over cases, with intervals and tests that take the patient as the unit."""

from collections.abc import Sequence

import numpy as np

from monai_dilated.evaluation.overlap import mean_of_present

RESAMPLES = 2000
_EXACT_UP_TO = 12  # patients: all 2 ** n swaps are tried


class Patients:
    """Statistics of a table of scores `(cases, labels)`, in which NaN is left out.

    The estimate is the mean over cases, then over labels. The same resamples serve every table, so that two
    models are compared on the same patients.
    """

    def __init__(self, patient_of_case: Sequence[str], seed: int) -> None:
        names, self._patient = np.unique(patient_of_case, return_inverse=True)
        self.count, rng = len(names), np.random.default_rng(seed)
        self._draws = rng.multinomial(self.count, np.full(self.count, 1 / self.count), RESAMPLES).astype(float)
        if self.count <= _EXACT_UP_TO:
            self._swaps = (np.arange(2**self.count)[:, None] >> np.arange(self.count) & 1).astype(float)
        else:
            self._swaps = np.vstack([np.zeros(self.count), rng.integers(2, size=(RESAMPLES, self.count))])

    def interval(self, scores: np.ndarray, minus: np.ndarray | None = None) -> tuple[float, float, float]:
        """The mean and its 95% percentile bootstrap interval; with `minus`, those of the difference."""
        weights = np.vstack([np.ones(self.count), self._draws])
        means = _mean(weights @ self._totals(scores))
        if minus is not None:
            means = means - _mean(weights @ self._totals(minus))
        resampled = means[1:][~np.isnan(means[1:])]
        has_data = len(np.unique(self._patient[~np.isnan(scores).all(axis=1)])) > 1 and len(resampled)
        low, high = np.percentile(resampled, [2.5, 97.5]) if has_data else (np.nan, np.nan)
        return float(means[0]), float(low), float(high)

    def p_value(self, scores: np.ndarray, others: np.ndarray) -> float:
        """Two-sided, from swapping the two models' scores within patients."""
        a, b, swap = self._totals(scores), self._totals(others), self._swaps
        gaps = np.abs(_mean((1 - swap) @ a + swap @ b) - _mean(swap @ a + (1 - swap) @ b))
        return np.nan if np.isnan(gaps[0]) else float(np.mean(~(gaps < gaps[0] - 1e-12)))

    def _totals(self, scores: np.ndarray) -> np.ndarray:
        """`(2, patients, labels)`: the sum and the count of each patient's scores."""
        totals = np.zeros((self.count, 2, scores.shape[1]))
        np.add.at(totals, self._patient, np.stack([np.nan_to_num(scores), ~np.isnan(scores)], axis=1))
        return totals.swapaxes(0, 1)


def _mean(totals: np.ndarray) -> np.ndarray:
    sums, counts = totals
    return mean_of_present(np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0).T)
