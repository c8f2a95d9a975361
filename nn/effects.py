"""Effects: state that the exported functions take as hidden arguments, and return."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ops
from ..builder import BlockBuilder
from ..ir import Diagnostic, relax
from ..ir.dtype import canonical_dtype
from .tensor import IntExpr, Tensor, get_default_dtype, wrap_nested
from .tracing import emitting, user_span
from .tree import ModelError

_OBJECT = relax.ObjectStructInfo()


class Effect:
    """State that lasts across calls. The exporter calls these four methods of a subclass."""

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[relax.Var]:
        """Emit the initial state, and return its variables.

        Args:
            name_hint: The name for the variables.
            builder: The builder of the function that returns the initial state.
        """
        raise NotImplementedError

    def create(self, name_hint: str) -> list[relax.Var]:
        """Make the parameters through which a function takes the state, and return them.

        Args:
            name_hint: The name for the parameters.
        """
        raise NotImplementedError

    def set_state(self, state_vars: list[relax.Var]) -> None:
        """Adopt some variables as the state, at the start of a function.

        Args:
            state_vars: The variables.
        """
        raise NotImplementedError

    def finalize(self) -> list[relax.Var]:
        """The variables that hold the state at the end of a function."""
        raise NotImplementedError

    def to(self, dtype: str | None = None) -> None:
        """Convert the state to another dtype. Most effects have nothing to convert.

        Args:
            dtype: The new dtype. None changes nothing.
        """


class _ObjectEffect(Effect):
    """An effect whose state is one object."""

    _state: relax.Var | None = None

    def create(self, name_hint: str) -> list[relax.Var]:
        return [relax.Var(name_hint, _OBJECT)]

    def set_state(self, state_vars: list[relax.Var]) -> None:
        (self._state,) = state_vars

    def finalize(self) -> list[relax.Var]:
        state, self._state = self.state, None
        return [state]

    @property
    def state(self) -> relax.Var:
        """The variable that holds the state now."""
        if self._state is None:
            message = f"the function that is being exported is not given this {type(self).__name__}"
            hint = 'keep it in an attribute of a module; the "effect_mode" must not be "none"'
            raise ModelError(Diagnostic(message, user_span(), help=hint))
        return self._state


class IOEffect(_ObjectEffect):
    """Keeps the calls of `op.print_` and `op.debug_func` in order. `debug=True` adds one."""

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[relax.Var]:
        return [builder.emit(ops.null_value(), name_hint)]


class KVCache(_ObjectEffect):
    """The keys or the values of one sequence in one layer, in a tensor that grows as needed.

    Its methods call Python when the model runs. `llm.kv_cache.PagedKVCache` does not.

    Args:
        init_seq_len: The number of entries that it has room for at first.
        unit_shape: The shape of one entry, such as `[heads, head_dim]`.
        dtype: The dtype of the entries, by default `get_default_dtype()`.
    """

    def __init__(
        self, init_seq_len: int, unit_shape: Sequence[int], dtype: str | None = None
    ) -> None:
        self.init_seq_len = init_seq_len
        self.unit_shape = [int(size) for size in unit_shape]
        self.dtype = canonical_dtype(dtype or get_default_dtype())

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[relax.Var]:
        shape = relax.ShapeExpr([self.init_seq_len, *self.unit_shape])
        arguments = ops.zeros(shape, self.dtype), shape, 0
        call = ops.call_pure_packed(
            "vm.builtin.attention_kv_cache_create", *arguments, sinfo_args=_OBJECT
        )
        return [builder.emit(call, name_hint)]

    def to(self, dtype: str | None = None) -> None:
        self.dtype = canonical_dtype(dtype or self.dtype)

    def view(self, seq_len: IntExpr) -> Tensor:
        """Return the last entries, as a tensor that shares the cache's memory.

        Args:
            seq_len: The number of entries.
        """
        shape = relax.ShapeExpr([seq_len, *self.unit_shape])
        info = relax.TensorStructInfo(shape.values, self.dtype)
        call = ops.call_pure_packed(
            "vm.builtin.attention_kv_cache_view", self.state, shape, sinfo_args=info
        )
        return wrap_nested(call, "past")

    def append(self, new_element: Tensor) -> None:
        """Add entries to the end of the cache.

        Args:
            new_element: A tensor whose first axis runs over the new entries.

        Raises:
            ModelError: If their shape or dtype is not that of the cache.
        """
        unit = new_element.shape[1:]
        differs = any(
            type(a) is int and a != b for a, b in zip(unit, self.unit_shape, strict=False)
        )
        if differs or len(unit) != len(self.unit_shape) or new_element.dtype != self.dtype:
            message = (
                f"cannot append {new_element!r} to a cache of {self.dtype} entries "
                f"of shape {self.unit_shape}"
            )
            raise ModelError(Diagnostic(message, user_span()))
        call = ops.call_inplace_packed(
            "vm.builtin.attention_kv_cache_append",
            self.state,
            new_element._expr,
            inplace_indices=0,
            sinfo_args=_OBJECT,
        )
        with emitting() as builder:
            self._state = builder.emit(call)
