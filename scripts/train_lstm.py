"""Remake the LSTM's weights from a seed. Run it again after a stop, and it resumes."""

import argparse
import logging
from pathlib import Path

from joblib import Parallel, delayed

from eqlctl.learn.budget import one_quiet_thread
from eqlctl.learn.propose.lstm.training import STEPS, pretrain


def train_one(name: str, folder: Path, seed: int, share: float) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    with one_quiet_thread():
        pretrain(name, folder, seed=seed, steps=round(share * STEPS[name]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the package reads eqlctl/learn/propose/lstm/weights")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=list(STEPS), default=list(STEPS))
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of steps")
    arguments = parser.parse_args()
    Parallel(len(arguments.only))(
        delayed(train_one)(name, arguments.out, arguments.seed, arguments.share) for name in arguments.only
    )
