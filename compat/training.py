"""The members of TVM's optimisers and trainer that Weft's own spell differently."""

from __future__ import annotations

from typing import Any

from .. import runtime
from ..ir import relax
from ..training import Optimizer, Trainer
from .members import extends


@extends(Optimizer)
class _Optimizer:
    name = property(lambda optimizer: type(optimizer).__name__)
    dtype = property(lambda optimizer: optimizer.param_list[0].struct_info.dtype)

    def init(self: Any, params: Any) -> Optimizer:
        self.init(params)
        self.state = tuple(map(runtime.tensor, self.state))
        return self

    def get_function(self: Any) -> relax.Function:
        return self.get_function().with_attr("global_symbol", type(self).__name__)


@extends(Trainer)
class _Trainer:
    xaiver_uniform_init_params = Trainer.xavier_uniform_init_params
