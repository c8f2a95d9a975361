"""Training: losses and optimisers as Relax functions, and a trainer that runs them.

`setup_passes.py` joins a model, a loss and an optimiser in one module; start reading there.
"""

from ..passes.graph.autodiff.gradient import register_te_gradient
from . import loss
from .errors import TrainingError
from .optimizers import SGD, Adam, MomentumSGD, Optimizer
from .setup_passes import AppendLoss, SetupTrainer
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
