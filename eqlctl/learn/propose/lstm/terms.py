"""The term decoder: a pointer LSTM that writes a missing term one factor at a time.

Its encoder treats the factors as a set, so their number and order do not matter.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from eqlctl.learn.expression import Monomial, Term, times
from eqlctl.learn.propose.lstm.matching import MATCH_FEATURES, MAX_DEGREE, STEP_FEATURES, Matcher


class Encoding(NamedTuple):
    factors: Tensor  # (slots, factors + 1, width); the last stands for stopping
    pairs: Tensor  # (slots, factors, factors + 1, pair width)
    summary: Tensor  # (slots, 2 * width)


def _mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


class TermDecoder(nn.Module):
    def __init__(self, width: int = 64, pair_width: int = 24) -> None:
        super().__init__()
        self.pair = _mlp(MATCH_FEATURES + 2, pair_width, pair_width)
        self.factor = _mlp(STEP_FEATURES + 3 * pair_width, width, width)
        self.mix = _mlp(3 * width, width, width)
        self.stop = nn.Parameter(torch.zeros(width))
        self.lacks = _mlp(2 * width, width, 1)
        self.option = nn.Linear(width + STEP_FEATURES + pair_width, width)
        self.cell = nn.LSTMCell(2 * width, width)
        self.begin = nn.Linear(2 * width, width)
        self.query = nn.Linear(2 * width, width)
        self.point = nn.Sequential(nn.ReLU(), _mlp(width, width, 1))

    def encode(self, pairs: Tensor, first: Tensor) -> Encoding:
        """From `Matcher.pairs` and the step features of the empty prefix, each with a leading axis of slots."""
        edges = self.pair(pairs)
        own = edges.diagonal(dim1=1, dim2=2).mT
        nodes = self.factor(torch.cat([first[:, :-1], edges.amax(dim=2), edges.mean(dim=2), own], dim=2))
        summary = torch.cat([nodes.amax(dim=1), nodes.mean(dim=1)], dim=1)
        nodes = nodes + self.mix(torch.cat([nodes, summary[:, None].expand(-1, nodes.shape[1], -1)], dim=2))
        nodes = torch.cat([nodes, self.stop.expand(len(nodes), 1, -1)], dim=1)
        return Encoding(nodes, nn.functional.pad(edges, (0, 0, 0, 1)), summary)

    def start(self, encoding: Encoding) -> tuple[Tensor, Tensor, Tensor]:
        """The LSTM's state, the last choice, and the sum of the prefix's pair embeddings with each factor."""
        begun = self.begin(encoding.summary)
        return torch.cat([begun.tanh(), begun], dim=1), torch.zeros_like(begun), torch.zeros_like(encoding.pairs[:, 0])

    def step(
        self, factors: Tensor, state: Tensor, last: Tensor, links: Tensor, features: Tensor, allowed: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The log-probability of each next factor and of stopping, the new state, and each option's embedding."""
        options = self.option(torch.cat([factors, features, links], dim=2))
        best = options.amax(dim=1)
        hidden, cell = self.cell(torch.cat([last, best], dim=1), state.chunk(2, dim=1))
        logits = self.point(options + self.query(torch.cat([hidden, best], dim=1))[:, None])[..., 0]
        return logits.masked_fill(~allowed, -1e4).log_softmax(dim=1), torch.cat([hidden, cell], dim=1), options

    def loss(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Any next factor that leads to a missing term is right; a lighter second loss spreads the bets over them."""
        encoding = self.encode(batch["pairs"], batch["features"][:, 0])
        lacks = self.lacks(encoding.summary)[:, 0]
        total = nn.functional.binary_cross_entropy_with_logits(
            lacks, batch["worth"][:, 0].sum(dim=1).sign(), reduction="sum"
        )
        state, last, links = self.start(encoding)
        rows = torch.arange(len(state))
        for place in range(MAX_DEGREE + 1):
            worth = batch["worth"][:, place]
            going = worth.sum(dim=1) > 0
            if not going.any():
                break
            logs, state, options = self.step(
                encoding.factors, state, last, links, batch["features"][:, place], batch["allowed"][:, place]
            )
            any_right = logs.masked_fill(worth == 0, -1e4).logsumexp(dim=1)
            total = total - (0.6 * any_right + 0.4 * (worth * logs).sum(dim=1))[going].sum()
            choice = batch["choices"][:, place]
            last, links = (
                options[rows, choice],
                links + encoding.pairs[rows, choice.clamp(max=encoding.pairs.shape[1] - 1)],
            )
        return total / len(rows)

    @torch.inference_mode()
    def decode(self, matcher: Matcher, width: int) -> dict[Term, float]:
        """Beam search. Gives the probability of each finished term, summed over the orders of its factors."""
        factors = matcher.factors
        prefixes: list[Monomial] = [()]
        encoding = self.encode(torch.tensor(matcher.pairs)[None], torch.tensor(matcher.steps(prefixes)[0]))
        chances = [float(self.lacks(encoding.summary).sigmoid())]
        state, last, links = self.start(encoding)
        found: dict[Term, float] = {}
        while prefixes:
            features, allowed = matcher.steps(prefixes)
            nodes = encoding.factors.expand(len(prefixes), -1, -1)
            logs, state, options = self.step(nodes, state, last, links, torch.tensor(features), torch.tensor(allowed))
            shares = logs.exp().numpy() * np.array(chances)[:, None]
            found |= {
                (matcher.slot, prefix): share
                for prefix, share, ok in zip(prefixes, shares[:, -1], allowed[:, -1])
                if ok
            }
            totals: dict[Monomial, float] = {}
            sources: dict[Monomial, tuple[int, int]] = {}
            for place in np.argsort(-shares[:, :-1], axis=None, kind="stable")[: 4 * width].tolist():
                row, column = divmod(place, len(factors))
                if allowed[row, column]:
                    longer = times(prefixes[row], (factors[column],))
                    totals[longer] = totals.get(longer, 0.0) + shares[row, column]
                    sources.setdefault(longer, (row, column))
            prefixes = sorted(totals, key=lambda monomial: -totals[monomial])[:width]
            chances = [totals[prefix] for prefix in prefixes]
            rows, columns = ([sources[prefix][axis] for prefix in prefixes] for axis in (0, 1))
            state, last, links = state[rows], options[rows, columns], links[rows] + encoding.pairs[0, columns]
        return found


def example_for(matcher: Matcher, missing: Sequence[Monomial], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One training example: a path to one of the missing terms, with every right choice along it weighted."""
    count = len(matcher.factors)
    worth, choices = np.zeros((MAX_DEGREE + 1, count + 1), dtype=np.float32), np.full(MAX_DEGREE + 1, count)
    values = matcher.match(missing)[:, 0] ** 2 + 0.01 if missing else []
    prefixes: list[Monomial] = [()]
    for place in range(MAX_DEGREE + 1 if missing else 0):
        prefix = prefixes[-1]
        for term, value in zip(missing, values):
            if all(prefix.count(factor) <= term.count(factor) for factor in prefix):
                right = [term.count(factor) > prefix.count(factor) for factor in matcher.factors] + [term == prefix]
                worth[place] += value * np.array(right) / sum(right)
        worth[place] /= worth[place].sum()
        choices[place] = rng.choice(count + 1, p=worth[place] / worth[place].sum(dtype=float))
        if choices[place] == count:
            break
        prefixes.append(times(prefix, (matcher.factors[choices[place]],)))
    features, allowed = (
        np.concatenate([part, np.repeat(part[-1:], MAX_DEGREE + 1 - len(part), 0)]) for part in matcher.steps(prefixes)
    )
    return {"pairs": matcher.pairs, "features": features, "allowed": allowed, "worth": worth, "choices": choices}
