"""Training: losses and optimisers as Relax functions, and a trainer that runs them.

`assembly.py` joins a model, a loss and an optimiser in one module; start reading there.
"""

from ..passes.graph.gradient import register_te_gradient
from . import loss
from .assembly import AppendLoss, SetupTrainer
from .errors import TrainingError
from .optimizers import SGD, Adam, MomentumSGD, Optimizer
from .trainer import Trainer

__all__ = [
    "SGD",
    "Adam",
    "AppendLoss",
    "MomentumSGD",
    "Optimizer",
    "SetupTrainer",
    "Trainer",
    "TrainingError",
    "loss",
    "register_te_gradient",
]
