"""Alias analysis: find the values of a graph that share memory or may be written in place.

A pass must not merge, fold, delay a read of, or make a view of a value that may be written.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from ...analysis.purity import is_impure_call
from ...analysis.variables import free_vars
from ...ir import IRModule, relax
from ...ir.relax import Call, Expr, Function, Var
from ..rewriter import inner_sequences, nested_bindings, operator_name, relax_functions

IN_PLACE = (relax.CallTIRInplace, relax.CallInplacePacked)
_READ_ONLY_EFFECTS = frozenset({"print", "assert_op"})
_MAY_RETURN_AN_OPERAND = frozenset(
    {
        "builtin.stop_lift_params",
        "call_pure_packed",
        "hint_on_device",
        "invoke_closure",
        "invoke_pure_closure",
        "make_closure",
        "memory.alloc_tensor",
        "memory.ensure_zero_offset",
        "memory.view",
        "reshape",
        "to_vdevice",
        "vm.alloc_tensor",
    }
)


def leaf_vars(leaves: Iterable[Expr]) -> Iterator[Var]:
    """The variables among some leaves, those in tuples included."""
    for leaf in leaves:
        if isinstance(leaf, Var):
            yield leaf
        elif isinstance(leaf, relax.Tuple):
            yield from leaf_vars(leaf.fields)


def is_allocation(value: Expr) -> bool:
    """Whether `value` allocates uninitialised memory, so that two such values are never equal."""
    return ".alloc_" in operator_name(value)


def is_in_place(value: Expr) -> bool:
    return isinstance(value, Call) and isinstance(value.op, IN_PLACE)


def is_function_call(call: Call) -> bool:
    """Whether the callee may be a Relax function."""
    if isinstance(call.op, Expr):
        return not isinstance(call.op, relax.ExternFunc)
    return "invoke_" in call.op.name


def shared_with_result(value: Expr) -> Iterable[Expr]:
    """The leaves whose memory the result of `value` may share."""
    if isinstance(value, Call):
        if isinstance(value.op, Expr):
            return (value.op, *value.args)
        may_alias = isinstance(value.op, IN_PLACE) or value.op.name in _MAY_RETURN_AN_OPERAND
        return value.args if may_alias or not value.op.pure else ()
    if isinstance(value, relax.TupleGetItem):
        return (value.tuple_value,)
    if isinstance(value, Function):
        # A closure holds every variable that its body reads.
        return free_vars(value)
    return [seq.body for seq in inner_sequences(value)] or (value,)


class Aliases:
    """Partitions the variables of a module into alias classes, which share no memory.

    With `weights_apart`, the parameters after a function's "num_input" are assumed not to alias its
    other parameters. That holds once `LiftTransformParams` computes them in a separate call.
    """

    def __init__(self, mod: IRModule, weights_apart: bool = False) -> None:
        self._weights_apart = weights_apart
        self._parents: dict[Var, Var] = {}
        bindings = [b for _, func in relax_functions(mod) for b in nested_bindings(func.body)]
        calls = [binding.value for binding in bindings if isinstance(binding.value, Call)]
        # Even a pure function may write its arguments, if some function works in place.
        callees_write = any(map(is_in_place, calls))
        written = [var for call in calls for var in leaf_vars(_written_by(call, callees_write))]
        self._bindings = bindings
        self._functions = [func for _, func in relax_functions(mod)]
        self._is_joined = False
        self._written = {self.class_of(var) for var in written}
        if self._written:
            self._follow_calls()

    def _follow_calls(self) -> None:
        """Propagate in-place writes to the other functions of the module."""
        local = [each.value for each in self._bindings if isinstance(each.value, Function)]
        functions = [*self._functions, *local]
        writes_a_result = any(
            isinstance(each.value, Call)
            and is_function_call(each.value)
            and self.may_be_written(each.var)
            for each in self._bindings
        )
        # The host may hand one function's result, such as an empty cache, to another that writes.
        writers = [
            f for f in self._functions if not f.is_private and self.may_be_written(*f.params)
        ]
        for func in functions:
            if writes_a_result or any(writer is not func for writer in writers[:2]):
                self._written.update(map(self.class_of, leaf_vars([func.body.body])))
            # A caller may pass one tensor for two parameters.
            if self.may_be_written(*func.params):
                count = func.attrs.get("num_input") if self._weights_apart else None
                inputs = func.params[:count] if type(count) is int else func.params
                self._written.update(map(self.class_of, inputs))

    def class_of(self, var: Var) -> Var:
        """Return the representative of the alias class of `var`."""
        if not self._is_joined:
            self._is_joined = True
            for binding in self._bindings:
                for other in leaf_vars(shared_with_result(binding.value)):
                    self._parents[self._root(binding.var)] = self._root(other)
        return self._root(var)

    def _root(self, var: Var) -> Var:
        parents = self._parents
        while (parent := parents.get(var, var)) is not var:
            parents[var] = parents.get(parent, parent)
            var = parents[var]
        return var

    def may_be_written(self, *leaves: Expr) -> bool:
        """Whether anything may write the memory of one of `leaves`, before or after any point."""
        return bool(self._written) and any(
            self.class_of(var) in self._written for var in leaf_vars(leaves)
        )

    def allows_view(self, source: Expr, copy: Var) -> bool:
        """Whether `copy` may share the memory of `source`. If so, their alias classes are merged.

        It may not if either is written, or if a caller would then get back the memory of an
        argument or of a constant.
        """
        if self.may_be_written(source, copy):
            return False
        if isinstance(source, Var) and self.class_of(source) not in self._borrowed:
            return True
        if self.class_of(copy) in self._returned:
            return False
        self._borrowed.add(self.class_of(copy))
        return True

    @cached_property
    def _borrowed(self) -> set[Var]:
        params = [param for func in self._functions for param in func.params]
        constants = [each.var for each in self._bindings if isinstance(each.value, relax.Constant)]
        return set(map(self.class_of, (*params, *constants)))

    @cached_property
    def _returned(self) -> set[Var]:
        return set(map(self.class_of, leaf_vars(func.body.body for func in self._functions)))


def writes_operands(value: Expr) -> bool:
    """Whether computing `value` may write memory that exists already."""
    return isinstance(value, Call) and any(True for _ in _written_by(value, callees_write=True))


def _written_by(call: Call, callees_write: bool) -> Iterable[Expr]:
    if isinstance(call.op, IN_PLACE):
        packed = isinstance(call.op, relax.CallInplacePacked)
        inputs = call.args[1:] if packed else call.args[1]
        if not isinstance(inputs, (tuple, relax.Tuple)):
            return (inputs,)
        return [inputs[index] for index in call.op.inplace_indices if 0 <= index < len(inputs)]
    may_write = is_impure_call(call) or (callees_write and is_function_call(call))
    if not may_write or operator_name(call) in _READ_ONLY_EFFECTS:
        return ()
    return (call.op, *call.args) if isinstance(call.op, Expr) else call.args
