"""Steps that a formula misses by far: more end stops, and then pushes and glitches."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import binary_dilation, maximum_filter1d

from eqlctl.learn.expression import Formula
from eqlctl.learn.fit.problem import Fit, refitted
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.fit.whiteness import gross_misses, is_explained
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.scales import hann

USUAL = 0.8  # the share of the steps that stay under the usual miss
# A push or a glitch is several usual misses and as large as the plant's own rates. On clean data a faint one shows.
STANDS_OUT, LARGE = 5.0, 0.5  # of the usual miss, and of the rate's deviation over a single step
STANDS_FAR_OUT, FAINT = 50.0, 0.05
QUOTIENT_DOUBT = 3.0  # times the correction that the formula gives them
MOST_MISSED = 0.25  # beyond this share, what is missed is the rule and not the exception


def without_outliers(weak: WeakForm, formula: Formula) -> Dataset:
    misses = weak.misses(formula)
    dataset = weak.dataset.without_stops(misses)
    believed, missed = dataset.believed, np.zeros_like(dataset.missed)
    # Where the motion is fast for the samples, the quotients are themselves in doubt.
    doubts = QUOTIENT_DOUBT * np.abs(weak.corrected(formula).rates - dataset.data.quotients.T) * believed
    for state, miss in misses.items():
        for width in {1, dataset.widths[state]}:
            smooth = np.abs(np.convolve(miss * believed, hann(width), "same"))
            usual, deviation = np.quantile(smooth[believed], USUAL), weak.rates[state, believed].std()
            bar = max(
                STANDS_OUT * usual,
                np.clip(STANDS_FAR_OUT * usual, FAINT * deviation, LARGE / np.sqrt(width) * deviation),
            )
            missed |= smooth > bar + np.convolve(maximum_filter1d(doubts[state], 3), hann(width), "same")
    missed = binary_dilation(missed) & believed
    return replace(dataset, missed=missed & (missed.sum() < MOST_MISSED * believed.sum()))


def with_fewer_outliers(fit: Fit) -> Fit:
    """Takes back the steps that only the first stage missed: all of them, if a plain fit explains them too."""
    dataset = fit.problem.dataset
    if not dataset.missed.any():
        return fit
    whole = replace(dataset, missed=np.zeros_like(dataset.missed))
    plain = refitted(fit, dataset=whole, mask=whole.training) if is_explained(fit) else None
    if plain and is_explained(plain) and not gross_misses(plain).any():
        return plain
    weak = WeakForm(dataset, fit.problem.budget).corrected(fit.formula)
    dataset = replace(dataset, missed=dataset.missed & without_outliers(weak, fit.formula).missed)
    return refitted(fit, dataset=dataset, mask=dataset.training) or fit
