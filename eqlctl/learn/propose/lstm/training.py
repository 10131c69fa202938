"""Pretraining the decoders on fresh synthetic examples."""

import logging
import math
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from eqlctl.files import write_bytes
from eqlctl.learn.propose.lstm.curves import CurveDecoder, fresh_curves, fresh_shapes
from eqlctl.learn.propose.lstm.grammar import WIDE_TOKENS
from eqlctl.learn.propose.lstm.synthetic import fresh_terms
from eqlctl.learn.propose.lstm.terms import TermDecoder

log = logging.getLogger("eqlctl")

DECODERS: dict[str, Callable[[], nn.Module]] = {
    "curves": CurveDecoder,
    "shapes": partial(CurveDecoder, WIDE_TOKENS),
    "terms": TermDecoder,
}
STEPS = {"curves": 14_000, "shapes": 4000, "terms": 14_000}
CHECKPOINT_EVERY = 500
_BLOCK = 50
_PASSES = {
    "curves": 1,
    "shapes": 2,
    "terms": 2,
}  # over each block's fresh batches; two of them cost more to make than to learn


def untrained(name: str, seed: int) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return DECODERS[name]().float()


@cache
def pretrained(name: str) -> Any:
    network = untrained(name, 0)
    network.load_state_dict(
        safetensors.torch.load((files("eqlctl.learn.propose.lstm") / "weights" / f"{name}.safetensors").read_bytes())
    )
    return network.eval()


def pretrain(name: str, folder: Path, *, seed: int, steps: int) -> None:
    """Write `name.safetensors` into `folder`. A run that was stopped resumes from its checkpoint there."""
    network = untrained(name, seed)
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    checkpoint = folder / f"{name}-{seed}-{steps}.checkpoint"
    done = _restore(checkpoint, network, optimiser) if checkpoint.exists() else 0
    for first in range(done, steps, _BLOCK):
        rng = np.random.default_rng([seed, first])
        with np.errstate(all="ignore"):
            batches = [
                (fresh_terms(32, rng),)
                if name == "terms"
                else {"curves": fresh_curves, "shapes": fresh_shapes}[name](256, rng)
                for _ in range(_BLOCK // _PASSES[name])
            ]
        losses = []
        for step, batch in zip(range(first, steps), batches * _PASSES[name]):
            optimiser.param_groups[0]["lr"] = 2.5e-3 * min(
                (step + 1) / 200, 0.5 + 0.5 * math.cos(math.pi * step / steps)
            )
            loss = network.loss(*batch)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())
        if (done := first + _BLOCK) % CHECKPOINT_EVERY == 0:
            log.info("%s: step %d of %d, loss %.3f", name, done, steps, np.mean(losses[: len(batches)]))
            write_bytes(checkpoint, safetensors.torch.save(_state(network, optimiser) | {"done": torch.tensor(done)}))
    write_bytes(
        folder / f"{name}.safetensors", safetensors.torch.save({k: v.half() for k, v in network.state_dict().items()})
    )
    checkpoint.unlink(missing_ok=True)


def _state(network: nn.Module, optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    moments = optimiser.state_dict()["state"]
    return network.state_dict() | {
        f"{index}/{key}": value for index in moments for key, value in moments[index].items()
    }


def _restore(checkpoint: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> int:
    saved = safetensors.torch.load(checkpoint.read_bytes())
    network.load_state_dict({key: saved[key] for key in network.state_dict()})
    moments: dict[int, dict[str, Tensor]] = {}
    for key, value in saved.items():
        if "/" in key:
            index, part = key.split("/")
            moments.setdefault(int(index), {})[part] = value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    return int(saved["done"])
