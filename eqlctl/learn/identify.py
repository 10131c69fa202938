"""From trials to a `Model`: prepare, propose and search, fit, judge."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eqlctl.data.trial import Trial, as_trials, matched
from eqlctl.errors import EqlctlError, listing, require_positive, require_whole
from eqlctl.learn.budget import Budget, log, one_quiet_thread
from eqlctl.learn.expression.known import Known, checked_known
from eqlctl.learn.frames import in_body_axes, in_world_axes, world_turns
from eqlctl.learn.judge.bounds import for_refit, with_bound, with_clips_as_bounds
from eqlctl.learn.judge.record import learned_model, refitted_model
from eqlctl.learn.judge.verdict import judge
from eqlctl.learn.prepare.dataset import Dataset, prepare
from eqlctl.learn.propose.eql.proposer import Network
from eqlctl.learn.propose.methods import proposer_for
from eqlctl.learn.propose.protocol import Proposer
from eqlctl.learn.search.choice import select
from eqlctl.learn.search.given import fit_given
from eqlctl.learn.search.known import select_known
from eqlctl.learn.search.network import select_network
from eqlctl.learn.search.selection import Selection
from eqlctl.learn.search.unmeasured import extended
from eqlctl.model.model import Model

WORK, JUDGING_WORK = 2e10, 4e9  # together, about 40 s of one core
HIDDEN_WORK = 0.75  # of `WORK`, added for each hidden state
SEARCH_SHARE = 0.85  # of `WORK`, and of `max_seconds`, whose rest is for the last fit and the verdict
MOST_HIDDEN = 4


def identify(
    trials: Trial | Iterable[Trial],
    *,
    method: str | Proposer = "eql",
    seed: int = 0,
    known: Mapping[str, Any] | None = None,
    guess: Mapping[str, float] | None = None,
    find: Sequence[str] = (),
    hidden: int = 0,
    max_seconds: float | None = None,
) -> Model:
    """Learn the equations of motion behind `trials`. `model.record.verdict` says how far to trust them.

    Args:
        trials: from `collect`, `read_logs` or `load_trials`. The model is in their units.
        seed: of the random starts. The same trials and seed give the same model.
        method: "eql", "lstm", a configured one such as `EQL(training=2)`, or your own `Proposer`. "network" gives the
            EQL÷ network's own equations, with no search for terms.
        known: state → its rate, as text or SymPy. Every name in it that is no signal is a parameter, and its numbers
            stay as they are. Other states are learned as usual.
        guess: parameter → the value to start from. Without one, several of any size are tried.
        find: the names in `known` that stand for sums of terms to be learned.
        hidden: add up to that many states that nothing measures, where they predict clearly better. They come last in
            `model.states`. Those with an equation in `known` count among them.
        max_seconds: return the best model found by about then. Without it the work is bounded, and the result
            does not depend on the clock.

    Examples:
        >>> model = eqlctl.identify(trials)
        >>> model.record.verdict, round(model.parameters["omega__sin_theta"], 3)
        ('exact', 9.81)
        >>> model = eqlctl.identify(trials, known={"omega": "g*sin(theta) - b*omega + k*u"})
        >>> round(model.parameters["k"], 3)
        2.0
    """
    require_whole(0, seed=seed, hidden=hidden)
    trials, proposer, budget = as_trials(trials), proposer_for(method), _budget(max_seconds)
    if hidden > MOST_HIDDEN or (hidden and isinstance(proposer, Network)):
        raise EqlctlError(f'hidden must be at most {MOST_HIDDEN}, and 0 with method="network", not {hidden}')
    if (known is None and (guess or find)) or (known is not None and isinstance(proposer, Network)):
        raise EqlctlError('guess and find need known, which method="network" does not take')
    given = None if known is None else checked_known(trials[0].signals, known, guess or {}, find or (), hidden)
    if given:
        log.info("Fitting the parameters %s", listing(given.parameters))
    with one_quiet_thread():
        dataset = prepare(trials)
        model = _learned(dataset, proposer, budget, seed, given, hidden)
        is_open = not (given or hidden or isinstance(proposer, Network) or budget.is_out_of_time())
        if is_open and (turns := world_turns(dataset)) and _shortfall(model)[0]:
            log.info("Trying the body's own axes")
            turned = _learned(prepare([in_body_axes(each, turns) for each in trials]), proposer, budget, seed)
            turned = _refitted(in_world_axes(turned, turns, model), dataset, budget)
            turned = replace(turned, record=turned.record and turned.record.replace(method=proposer.name))
            model = min(model, turned, key=_shortfall)
        return with_clips_as_bounds(model, trials, dataset.clips)


def refit(model: Model, trials: Trial | Iterable[Trial], *, max_seconds: float | None = None) -> Model:
    """See `Model.refit`."""
    trials, budget = matched(as_trials(trials), model.signals.without_hidden), _budget(max_seconds)
    with one_quiet_thread():
        dataset = prepare(trials, model.delay)
        return with_clips_as_bounds(_refitted(model, dataset, budget), trials, dataset.clips)


def _learned(
    dataset: Dataset, proposer: Proposer, budget: Budget, seed: int, given: Known | None = None, hidden: int = 0
) -> Model:
    unnamed = hidden - len(given.hidden if given else ())
    budget.left = WORK * (shares := 1 + HIDDEN_WORK * unnamed)
    with budget.share(SEARCH_SHARE, "Searching for terms"):
        if isinstance(proposer, Network):
            selection = select_network(dataset, proposer, budget, seed)
        else:
            with budget.share(1 / shares):
                selection = (
                    select_known(dataset, given, proposer, budget, seed)
                    if given
                    else select(dataset, proposer, budget, seed)
                )
            if (chosen := extended(selection.chosen, unnamed, budget)) is not selection.chosen:
                selection = Selection(chosen, [], {}, selection.weak)
    log.info("Judging the result")
    budget.left = JUDGING_WORK
    return learned_model(judge(selection.chosen, selection.others, hidden), selection, proposer.name)


def _refitted(model: Model, dataset: Dataset, budget: Budget) -> Model:
    budget.left, (model, unreached) = WORK, for_refit(model, dataset)
    names = list(model.parameters) if model.record and "known" in model.record.sources.values() else []
    model = refitted_model(judge(fit_given(model, dataset, budget), [], names=names), model)
    for bound in unreached:
        model = with_bound(model, *bound)
    return model


def _shortfall(model: Model) -> tuple[bool, float]:
    """Whether its verdict is no promise, and its held-out error."""
    assert model.record
    return model.record.verdict in ("approximate", "poor"), model.record.held_out.error


def _budget(max_seconds: float | None) -> Budget:
    if max_seconds is not None:
        require_positive(max_seconds=max_seconds)
    return Budget(WORK, max_seconds)
