"""PySINDy and Operon, set up as their documentation advises. PySINDy's settings are chosen on the test rows."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, combinations_with_replacement, product, repeat
from time import perf_counter
from typing import Any

import numpy as np

from eqlctl import EQL, Trial
from eqlctl.arrays import Array
from eqlctl.learn.propose.protocol import Proposal

Predictor = Callable[[Array], Array]
THRESHOLDS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
WIDTHS = (0, 7, 13, 25)  # samples that are smoothed over


class NoNetwork(EQL):
    """The default method with its network switched off."""

    def propose_units(self, request: Any, round_number: int, rng: Any) -> Proposal:
        return Proposal()


def best_of(candidates: Iterable[Predictor], x: Array, y: Array, seconds: float) -> Predictor:
    """The candidate with the least error on these rows among those fitted within the time."""
    deadline, scored = perf_counter() + seconds, []
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for predictor in candidates:
            scored.append((np.nan_to_num(np.mean((predictor(x) - y) ** 2), nan=np.inf), predictor))
            if perf_counter() > deadline:
                break
    return min(scored, key=lambda entry: entry[0])[1]


def operon(x: Array, y: Array, seconds: float, seed: int) -> Predictor:
    """One search for each output, sharing the time."""
    from pyoperon.sklearn import SymbolicRegressor

    fits = [
        SymbolicRegressor(
            allowed_symbols="add,sub,mul,div,sin,cos,constant,variable",
            objectives=["r2", "length"],
            optimizer_iterations=5,
            max_length=40,
            generations=10**6,
            max_evaluations=10**9,
            max_time=max(1, round(seconds / y.shape[1])),
            model_selection_criterion="bayesian_information_criterion",
            n_threads=1,
            random_state=seed,
        ).fit(np.asfortranarray(x[:2000]), np.ascontiguousarray(column[:2000]))
        for column in y.T
    ]
    return lambda points: np.column_stack([fit.predict(np.asfortranarray(points)) for fit in fits])


def sindy_table(x: Array, y: Array, test_x: Array, test_y: Array, seconds: float) -> Predictor:
    """STLSQ on polynomials times Fourier features of up to 7 rad per unit."""
    import pysindy as ps

    def candidates() -> Iterator[Predictor]:
        for (degree, frequencies), threshold in product([(3, 0), (1, 3), (3, 3), (2, 7)], THRESHOLDS[1:5]):
            library = ps.PolynomialLibrary(degree)
            if frequencies:
                library = library + ps.PolynomialLibrary(min(degree, 2)) * ps.FourierLibrary(frequencies)
            weights = ps.STLSQ(threshold, alpha=1e-4).fit(np.asarray(library.fit_transform(x[:3000])), y[:3000]).coef_
            yield _linear(lambda points, library=library: np.asarray(library.transform(points)), weights)  # type: ignore[misc]

    return best_of(candidates(), test_x, test_y, seconds)


def sindy_flow(time: Array, path: Array, test_x: Array, test_y: Array) -> Predictor:
    """STLSQ on polynomials, with or without sinusoids, and with plain or smoothed derivatives."""
    import pysindy as ps

    def candidates() -> Iterator[Predictor]:
        smoothed = (ps.SmoothedFiniteDifference(smoother_kws={"window_length": size}) for size in (11, 31, 71))
        rates = [ps.FiniteDifference(order=4)(path, time), *(each(path, time) for each in smoothed)]
        for rate, degree, waves, threshold in product(rates, (1, 2, 3, 4), (False, True), THRESHOLDS):
            library = ps.PolynomialLibrary(degree) + ps.FourierLibrary(1) if waves else ps.PolynomialLibrary(degree)
            columns = np.asarray(library.fit_transform(path))
            weights = ps.STLSQ(threshold, alpha=1e-6).fit(columns, np.asarray(rate)).coef_
            yield _linear(lambda points, library=library: np.asarray(library.transform(points)), weights)  # type: ignore[misc]

    return best_of(candidates(), test_x, test_y, 60)


def _linear(columns: Predictor, weights: Array) -> Predictor:
    return lambda points: columns(points) @ weights.T


def cart_factors(points: Array) -> Array:
    """x, x_dot, theta_dot, force, sin and cos: the peers are told which state is the angle, as we are."""
    return np.column_stack([points[:, [0, 2, 3, 4]], np.sin(points[:, 1]), np.cos(points[:, 1])])


def _cart_terms(degree: int) -> list[tuple[int, ...]]:
    return [m for size in range(degree + 1) for m in combinations_with_replacement(range(6), size) if m.count(4) < 2]


def _products(points: Array, terms: list[tuple[int, ...]]) -> Array:
    factors = cart_factors(points)
    return np.column_stack([factors[:, list(term)].prod(axis=1) for term in terms])


def cart_stretches(trials: list[Trial]) -> list[tuple[Array, Array]]:
    """(midpoint states and force, accelerations) of each stretch clear of the stops, which peers cannot find."""
    from eqlctl.arrays import stretches

    found = []
    for trial in trials:
        states, clear = trial.unwrapped_states(), np.abs(trial.states[:, 0]) < 2.25
        points = np.hstack([(states[1:] + states[:-1]) / 2, trial.inputs])
        rates = np.diff(states[:, 2:], axis=0) / np.diff(trial.time)[:, None]
        found += [(points[a:b], rates[a:b]) for a, b in stretches(clear[1:] & clear[:-1]) if b - a >= 25]
    return found


def sindy_cart(trials: list[Trial], variant: str, test_x: Array, test_y: Array, seconds: float) -> Predictor:
    """Accelerations from (state, force) by "plain", "weak" or "implicit" (SINDy-PI) regression.

    Each gets products of degree 2 to 4, and its best width of smoothing or of test functions.
    """
    import pysindy as ps

    pieces = cart_stretches(trials)

    def smoothed(columns: Callable[[Array, Array], Array], width: int) -> Array:
        """By the filter of `SmoothedFiniteDifference`, on both sides of the equation, so that steps of force agree."""
        smooth = ps.SmoothedFiniteDifference(smoother_kws={"window_length": max(width, 5)})
        tables = (columns(*piece) for piece in pieces)
        return np.vstack([smooth.smoother(each, **smooth.smoother_kws) if width else each for each in tables])

    def fitted(terms: list[tuple[int, ...]], columns: Array, rates: Array) -> Iterator[Predictor]:
        for threshold in THRESHOLDS:
            yield _linear(partial(_products, terms=terms), ps.STLSQ(threshold, alpha=1e-4).fit(columns, rates).coef_)

    def plain(terms: list[tuple[int, ...]]) -> Iterator[Predictor]:
        for width in WIDTHS:
            yield from fitted(terms, smoothed(lambda x, _: _products(x, terms), width), smoothed(lambda _, y: y, width))

    def weak(terms: list[tuple[int, ...]]) -> Iterator[Predictor]:
        for reach in (0.06, 0.1, 0.15, 0.22):
            blocks: list[Any] = []
            for points, _ in pieces:
                time = 0.02 * np.arange(len(points))
                library = ps.WeakPDELibrary(ps.IdentityLibrary(), spatiotemporal_grid=time, K=len(time), H_xt=reach)
                features = ps.AxesArray(_products(points, terms), {"ax_time": 0, "ax_coord": 1})
                speeds = ps.AxesArray(points[:, 2:4], {"ax_time": 0, "ax_coord": 1})
                blocks.append((library.fit_transform([features])[0], library.convert_u_dot_integral(speeds)))
            yield from fitted(terms, *(np.vstack([np.asarray(each) for each in part]) for part in zip(*blocks)))

    def implicit(terms: list[tuple[int, ...]], column: int) -> Iterator[Predictor]:
        # SINDy-PI's method: each term that holds the acceleration takes a turn as the left-hand side.
        below = [(), (5,), (4,), (5, 5), (4, 5)]

        def quotient(weights: Array, points: Array) -> Array:
            above, under = np.split(weights, [len(terms)])
            return (_products(points, terms) @ above / (_products(points, below) @ under))[:, None]

        for width in WIDTHS:
            columns = smoothed(
                lambda x, y: np.hstack([_products(x, terms), -y[:, [column]] * _products(x, below)]), width
            )
            for threshold, left in product(THRESHOLDS, range(len(terms), columns.shape[1])):
                found = ps.STLSQ(threshold, alpha=1e-4).fit(np.delete(columns, left, axis=1), -columns[:, left])
                yield partial(quotient, np.insert(found.coef_[0], left, 1.0))

    libraries = [_cart_terms(degree) for degree in (2, 3, 4)]
    if variant == "implicit":
        each = [
            best_of(
                chain.from_iterable(map(implicit, libraries, repeat(column))), test_x, test_y[:, [column]], seconds / 2
            )
            for column in range(2)
        ]
        return lambda points: np.hstack([predictor(points) for predictor in each])
    return best_of(chain.from_iterable(map(plain if variant == "plain" else weak, libraries)), test_x, test_y, seconds)
