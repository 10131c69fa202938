"""Which rows to use, and when the inputs act."""

import numpy as np

from eqlctl.data.trial import Trial, mean_inputs
from eqlctl.learn.formula import times, variable
from eqlctl.learn.prepare import Transitions, window_width
from eqlctl.learn.products import products
from eqlctl.learn.values import Columns
from eqlctl.learn.vocabulary import Vocabulary

MAX_ROWS = 100_000
USEFUL_STEP = 0.02  # seconds; noisy data that is sampled faster is thinned towards this
_DELAYS = range(-2, 11)  # steps
_EVIDENCE = 300


def within_budget(trials: list[Trial]) -> list[Trial]:
    """All of the trials, or evenly spread pieces of them with about MAX_ROWS rows in all."""
    total, length = sum(len(trial.inputs) for trial in trials), 2000
    if total <= MAX_ROWS:
        return trials
    pieces = [(trial, start) for trial in trials for start in range(0, len(trial.inputs), length)]
    chosen = np.linspace(0, len(pieces) - 1, len(pieces) * MAX_ROWS // total + 1).astype(int)
    return [
        Trial(t.time[a : a + length + 1], t.states[a : a + length + 1], t.inputs[a : a + length], t.signals, t.notes)
        for t, a in (pieces[index] for index in chosen)
    ]


def resampled(trials: list[Trial], delay: float, stride: int) -> list[Trial]:
    """The mean of each group of `stride` samples, with the mean of the inputs as they act."""
    if not delay and stride == 1:
        return trials
    found = []
    for trial in trials:
        # The inputs that acted at the very start or end are not in the log.
        sent, slack = trial.time - delay, 1e-6 * trial.seconds / len(trial.time)
        rows = np.flatnonzero((sent >= trial.time[0] - slack) & (sent <= trial.time[-1] + slack))
        rows = rows[: len(rows) - stride + 1 : stride]
        if len(rows) > 1:
            around, states = rows + np.arange(stride)[:, None], trial.unwrapped_states()
            inputs = np.mean([mean_inputs(trial.time, trial.inputs, sent[shifted]) for shifted in around], axis=0)
            found.append(
                Trial(trial.time[around].mean(axis=0), states[around].mean(axis=0), inputs, trial.signals, trial.notes)
            )
    return found


def stride_for(data: Transitions) -> int:
    """Above 1 where noise hides the change over one step, and several steps still resolve the motion."""
    if all(window_width(data, state) == 1 for state in data.moving):
        return 1
    runs = np.cumsum(np.append(0, ~data.valid))
    for stride in range(min(round(USEFUL_STEP / data.dt), int(data.valid.sum()) // 250), 1, -1):
        whole = runs[stride:] == runs[:-stride]
        changes = np.abs(data.states[stride:] - data.states[:-stride])[whole][:, data.moving]
        if (
            whole.sum() > 0.7 * data.valid.sum()
            and (np.quantile(changes, 0.8, axis=0) < 0.35 * data.states.std(axis=0)[data.moving]).all()
        ):
            return stride
    return 1


def guess_delay(data: Transitions, states: list[int], vocabulary: Vocabulary) -> float:
    """The shift of the inputs under which a generic quadratic explains these states' rates clearly best."""
    count = len(data.signals.states)
    pushes = [column for column in vocabulary.plain if column >= count]
    shifts = [shift for shift in _DELAYS if abs(shift) <= data.horizon // 2]
    ages = np.cumsum(~data.valid)
    rows = np.arange(shifts[-1] + 1, len(ages) + shifts[0] - 1)
    rows = rows[data.valid[rows - shifts[-1] - 1] & (ages[rows - shifts[-1] - 1] == ages[rows - shifts[0] + 1])]
    rows = rows[:: 1 + len(rows) // 3000]
    if not pushes or len(rows) < 60:
        return 0.0
    of_states = tuple(factor for factor in vocabulary.factors if factor.key < count)
    terms = products(of_states, 2, len(rows) // 8)
    terms += [
        times((variable(push),), rest) for push in pushes for rest in products(of_states, int(len(pushes) < 4), 100)
    ]
    points, rates = data.points()[:, rows], data.quotients[rows][:, states]
    rates = rates.clip(*np.quantile(rates, [0.005, 0.995], axis=0))

    def misfit(shift: float) -> float:
        whole, part = int(np.floor(shift)), shift % 1
        points[count:] = ((1 - part) * data.inputs[rows - whole] + part * data.inputs[rows - whole - 1]).T
        design = Columns(vocabulary.blank, points).stacked(terms).T
        design /= np.linalg.norm(design, axis=0) + 1e-300
        miss = np.abs(rates - design @ np.linalg.lstsq(design, rates, rcond=1e-8)[0])
        return float(2 * np.log(miss.mean(axis=0) + 1e-3 * rates.std(axis=0)).sum())

    misfits = {float(shift): misfit(shift) for shift in shifts}
    evidence = min(_EVIDENCE, len(rows))
    best = min((shift for shift in misfits if shift >= 0), key=lambda shift: misfits[shift])
    # Under feedback a later input betrays the present motion, so only a far better fit shows a late log.
    early = min(misfits, key=lambda shift: misfits[shift])
    best = early if misfits[early] < misfits[best] - 1.5 else best
    finer = {shift: misfit(shift) for shift in (best + np.array([-0.5, -0.25, 0.25, 0.5])).tolist() if shift > 0}
    if finer and evidence * (misfits[best] - min(finer.values())) > 20:
        best = min(finer, key=lambda shift: finer[shift])
    return best * data.dt if evidence * (misfits[0] - (misfits | finer)[best]) > 30 else 0.0
