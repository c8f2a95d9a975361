"""`tvm.relax.testing.vm` and `lib_comparator`. Importing this registers the "test.vm" functions."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import runtime
from ...testing import assert_allclose


def _written(target: runtime.Tensor, values: Any) -> None:
    target.copyfrom(values)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: runtime.tensor(np.add(a, b)),
    "add_scalar": lambda a, b: a + b,
    "check_if_defined": lambda value: value is not None,
    "equal_zero": lambda a: runtime.tensor(np.all(np.equal(a, 0))),
    "get_device_id": lambda device: device.device_id,
    "identity": lambda a, out: _written(out, a),
    "move": lambda value: value,
    "mul": lambda a, b: runtime.tensor(np.multiply(a, b)),
    "subtract_one": lambda a: runtime.tensor(np.subtract(a, 1)),
    "tile": lambda a, out: _written(out, np.tile(a.numpy(), (1, 2))),
}
for _name, _function in _FUNCTIONS.items():
    runtime.register_func(f"test.vm.{_name}", _function, override=True)


def check_saved_func(vm: runtime.VirtualMachine, func_name: str, *inputs: Any) -> Any:
    """Call a function directly and as a saved call, compare the two, and return the result."""
    result = vm[func_name](*inputs)
    vm.save_function(func_name, f"{func_name}_saved", *inputs)
    assert_allclose(vm[f"{func_name}_saved"](), result)
    return result


class LibCompareVMInstrument:
    """An instrument that repeats each kernel's call with the public one of its name in `mod`."""

    def __init__(
        self, mod: Any, device: Any, verbose: bool = True, rtol: float = 1e-5, atol: float = 1e-5
    ) -> None:
        self.mod, self.device, self.verbose = mod, device, verbose
        self.rtol, self.atol = rtol, atol
        self.counter = 0
        self._copies: list[Any] = []

    def compare(
        self,
        name: str,
        ref_args: Sequence[Any],
        new_args: Sequence[Any],
        ret_indices: Sequence[int],
    ) -> None:
        """Run the kernel on `new_args`, and compare those at `ret_indices` with `ref_args`."""
        self.mod[name](*new_args)
        for index in ret_indices:
            assert_allclose(new_args[index], ref_args[index], self.rtol, self.atol)
        if self.verbose:
            print(f"[{self.counter}] {name} agrees")
        self.counter += 1

    def skip_instrument(
        self, func: Any, name: str, before_run: bool, ret_val: Any, *args: Any
    ) -> bool:
        """Override this to leave some calls out."""
        return False

    def __call__(self, func: Any, name: str, before_run: bool, ret_val: Any, *args: Any) -> None:
        is_shared = name in self.mod.function_names
        if not is_shared and any(each.name == name for each in self.mod.program.kernels):
            message = f"`{name}` is not compared: only a kernel with a `global_symbol` can be"
            warnings.warn(message, stacklevel=2)
        if not is_shared or self.skip_instrument(func, name, before_run, ret_val, *args):
            return
        tensors = [index for index, each in enumerate(args) if isinstance(each, runtime.Tensor)]
        if before_run:
            self._copies = [
                x.copyto(self.device) if i in tensors else x for i, x in enumerate(args)
            ]
        else:
            self.compare(name, args, self._copies, tensors[-1:])
