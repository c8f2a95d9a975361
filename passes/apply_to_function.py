"""Run a pass on some of a module's functions."""

from __future__ import annotations

import re

from ..analysis.call_graph import reachable_functions
from ..ir import IRModule
from .manager import Pass, PassError, Sequential, module_pass, pass_factory


@pass_factory
def ApplyPassToFunction(
    transform: Pass | None = None,
    func_name_regex: str = ".*",
    error_if_no_function_matches_regex: bool = False,
) -> Pass:
    """Keep only what a pass does to the functions whose whole names match a pattern.

    While the pass runs, those count as public, so that their callers need not change.

    Args:
        transform: The pass.
        func_name_regex: A regular expression.
        error_if_no_function_matches_regex: Whether it is an error if no name matches.

    Raises:
        PassError: If the pattern is invalid, or must match and does not.
    """
    inner = Sequential([] if transform is None else [transform]).passes
    try:
        pattern = re.compile(func_name_regex)
    except re.error as error:
        raise PassError(f"{func_name_regex!r} is no regular expression: {error}") from None

    def applied(mod: IRModule, _: object) -> IRModule:
        chosen = [name for name in mod if pattern.fullmatch(name)]
        if not chosen and error_if_no_function_matches_regex:
            raise PassError(f"no function matches {func_name_regex!r}; there are: {', '.join(mod)}")
        private = [name for name in chosen if mod[name].is_private]
        after = mod.with_functions({n: mod[n].with_attr("global_symbol", n) for n in private})
        for each in inner if chosen else ():
            after = each(after)
        added = reachable_functions(after, chosen).difference(mod)
        kept = {name: func for name, func in after.items() if name in chosen or name in added}
        kept |= {n: kept[n].without_attr("global_symbol") for n in private if n in kept}
        return mod.without_functions(*(set(chosen) - kept.keys())).with_functions(kept)

    return module_pass(applied, 0, "ApplyPassToFunction")
