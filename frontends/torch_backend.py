"""The back end of `torch.compile(model, backend="weft")`.

Weft compiles the parts of each forward graph that it has operators for. PyTorch runs the rest, and
the backward graphs. `pytorch/partition.py` says how a graph is divided.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .pytorch import internals
from .pytorch.decomposition import Decomposer
from .pytorch.errors import UnsupportedNodes
from .pytorch.input_mutations import is_written, narrow_writes
from .pytorch.partition import Partition, Segment
from .pytorch.segments import FAILURE, TranslatedSegment, logger


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile a graph that TorchDynamo captured.

    Args:
        module: The graph module.
        example_inputs: An example of each of its inputs.
        mode: Accepted for compatibility with Inductor. It has no effect.
        options: With "freezing", weights are packed again only after writes that autograd sees.
            Other keys, such as Inductor's, are ignored with a line in the log.

    Returns:
        A function that does what `module` does.
    """
    options = dict(options or {})
    is_frozen = bool(options.pop("freezing", False))
    if options:
        logger.warning("Weft ignores the option(s) %s", ", ".join(map(str, options)))
    return internals.with_aot_autograd(module, example_inputs, partial(_compiled, is_frozen))


def _compiled(is_frozen: bool, module: Any, weight_positions: Sequence[int]) -> Callable[..., Any]:
    narrow_writes(module)
    inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
    weights = {inputs[at] for at in weight_positions if not is_written(inputs[at])}
    translate = partial(
        TranslatedSegment, decomposer=Decomposer(), weights=weights, is_frozen=is_frozen
    )
    refused: set[str] = set()
    while True:
        partition, known = Partition(module, refused), len(refused)
        segments = [each for each in partition.steps if isinstance(each, Segment)]
        translated = [_attempt(partial(translate, each), refused) for each in segments]
        if len(refused) == known:
            break
    if partition.lacking:
        logger.warning("PyTorch runs these unsupported operators: %s", ", ".join(partition.lacking))
    functions = [each and _attempt(each.compiled, refused) for each in translated]
    pairs = zip(functions, segments, strict=True)
    return partition.joined([function or segment.module for function, segment in pairs])


def _attempt(step: Callable[[], Any], refused: set[str]) -> Any:
    """The result of a step in compiling a segment, or None. Unsupported nodes join `refused`."""
    try:
        return step()
    except UnsupportedNodes as error:
        logger.debug("%s", error)
        refused.update(node.name for node in error.nodes)
    except Exception as error:
        # A bug in the compiler must not stop a model that PyTorch can run.
        logger.warning(FAILURE, str(error).partition("\n")[0] or type(error).__name__)
        logger.debug("The failure in full:", exc_info=True)
    return None
