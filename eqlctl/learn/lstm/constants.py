"""Fitting a skeleton's constants, from many starts at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.lstm.grammar import ARITY, NUMPY, Skeleton

_SLOPES = {"sin": lambda z, _: np.cos(z), "cos": lambda z, _: -np.sin(z), "tanh": lambda _, value: 1 - value**2}
_DRAWS = 600
_SCHEDULE = ((24, 6), (6, 10), (2, 30))  # (starts kept, iterations)
EXACT = 1e-14  # of the variance


class Curve(NamedTuple):
    """y = scale · skeleton(stretch · x + shift) + level"""

    skeleton: Skeleton
    constants: Array
    frame: Array  # stretch, shift, scale, level
    error: float  # mean squared


IDENTITY = np.array([1.0, 0.0, 1.0, 0.0])


def predict(skeleton: Skeleton, parameters: Array, x: Array, slopes: bool = False) -> tuple[Array, Array | None]:
    """Values (starts, n) for parameters (starts, constants + 4), and with `slopes` the Jacobian (starts, ·, n)."""
    stretch, shift, scale, level = parameters[:, -4:].T[:, :, None]
    t, tokens, columns = stretch * x + shift, iter(skeleton), iter(range(parameters.shape[1]))

    def forward() -> tuple:
        token = next(tokens)
        if token == "c":
            column = next(columns)
            return parameters[:, column, None], token, column
        children = [forward() for _ in range(ARITY[token])]
        return (NUMPY[token](*(child[0] for child in children)) if children else t), token, children

    def backward(node: tuple, weight: Array) -> Iterator[tuple[int, Array]]:
        value, token, children = node
        if token in ("c", "x"):
            yield children if token == "c" else -3, weight
        elif token in _SLOPES:
            yield from backward(children[0], weight * _SLOPES[token](children[0][0], value))
        else:
            for child, other in (children, children[::-1]):
                yield from backward(child, weight * other[0] if token == "*" else weight)

    root = forward()
    values = scale * np.broadcast_to(root[0], t.shape) + level
    if not slopes:
        return values, None
    jacobian = np.zeros((*parameters.shape, len(x)))
    for column, weight in backward(root, scale):
        jacobian[:, column] += weight
    jacobian[:, -4], jacobian[:, -2], jacobian[:, -1] = jacobian[:, -3] * x, root[0], 1.0
    return values, jacobian


def fit_curve(skeleton: Skeleton, x: Array, y: Array, rng: np.random.Generator, *, rescaled: bool) -> Curve:
    """The best of many random starts. With `rescaled` the frame is fitted too; x should lie within [-1, 1]."""
    count = skeleton.count("c")
    draws = _DRAWS if count or rescaled else 1
    reach = rng.choice([2.0, 5.0, 5.0, 5.0, 10.0, 25.0], (draws, count))
    parameters = np.hstack([reach * rng.uniform(-1, 1, (draws, count)), np.tile(IDENTITY, (draws, 1))])
    if rescaled:
        parameters[:, -4] = rng.choice([-1, 1], draws) * 2 ** rng.uniform(-1.5, 2.5 if count else 4.5, draws)
        parameters[:, -3] = rng.uniform(-np.pi, np.pi, draws) * rng.choice([0, 1, 1], draws)
    values = predict(skeleton, parameters, x)[0]
    # Starts are ranked by their shape alone, since offset and scale are easy to mend.
    centred = values - values.mean(axis=1, keepdims=True)
    gains = centred @ (y - y.mean()) / ((centred**2).sum(axis=1) + 1e-12)
    if rescaled:
        parameters[:, -2], parameters[:, -1] = gains, y.mean() - gains * values.mean(axis=1)
    by_shape = np.argsort(np.std(y - np.where(rescaled, gains, np.abs(gains))[:, None] * centred, axis=1))
    by_error = np.argsort(np.mean((y - values) ** 2, axis=1))
    parameters = parameters[
        list(dict.fromkeys(np.column_stack([by_shape, by_shape if rescaled else by_error]).ravel()))
    ]
    free = np.arange(count + 4) < count + 4 * rescaled
    for kept, iterations in _SCHEDULE:
        parameters, errors = _descend(skeleton, parameters[:kept], free, x, y, iterations)
    return Curve(skeleton, parameters[0, :-4], parameters[0, -4:], float(errors[0]))


def refit(curve: Curve, free_frame: Array, x: Array, y: Array) -> Curve:
    """From the curve's own constants, with only the masked entries of its frame fitted."""
    free = np.append(np.ones(len(curve.constants), dtype=bool), free_frame)
    parameters, errors = _descend(curve.skeleton, np.append(curve.constants, curve.frame)[None], free, x, y, 30)
    return Curve(curve.skeleton, parameters[0, :-4], parameters[0, -4:], float(errors[0]))


def _descend(
    skeleton: Skeleton, parameters: Array, free: Array, x: Array, y: Array, iterations: int
) -> tuple[Array, Array]:
    """Levenberg–Marquardt on every start. Gives them best first, with their mean squared errors."""
    values, jacobian = predict(skeleton, parameters, x, slopes=True)
    assert jacobian is not None
    errors, damping = np.nan_to_num(np.mean((y - values) ** 2, axis=1), nan=np.inf), np.full(len(parameters), 1e-2)
    for _ in range(iterations if free.any() else 0):
        slopes = np.nan_to_num(jacobian[:, free], posinf=0, neginf=0)
        gram = slopes @ slopes.mT
        gram += np.eye(free.sum()) * (damping[:, None] * gram.diagonal(axis1=1, axis2=2) + 1e-30)[:, None]
        trial = parameters.copy()
        trial[:, free] += np.linalg.solve(gram, slopes @ (y - values)[..., None])[..., 0]
        new_values, new_jacobian = predict(skeleton, trial, x, slopes=True)
        assert new_jacobian is not None
        new_errors = np.mean((y - new_values) ** 2, axis=1)
        better, is_still = new_errors < errors, np.abs(new_errors - errors) <= 1e-5 * errors
        parameters = np.where(better[:, None], trial, parameters)
        values[better], jacobian[better], errors[better] = new_values[better], new_jacobian[better], new_errors[better]
        damping = np.where(better, damping / 6, damping * 5).clip(1e-11, 1e8)
        if is_still.all() or errors.min() <= 1e-6 * EXACT * y.var():
            break
    order = np.argsort(errors)
    return parameters[order], errors[order]


def information(error: float, constants: float, y: Array) -> float:
    """A Bayesian information criterion. Lower is better."""
    return (
        len(y) * float(np.log(error + EXACT * (y.var() + 1e-10 * y.mean() ** 2) + 1e-300))
        + 1.5 * np.log(len(y)) * constants
    )
