"""Rewrite a model before it is exported, for example to replace its linear layers."""

from __future__ import annotations

from typing import Any

from .containers import ModuleDict, ModuleList, ParameterDict, ParameterList
from .effects import Effect
from .module import Module
from .tensor import Parameter
from .tree import child_path

_METHODS = (
    (ModuleDict, "visit_moduledict"),
    (ModuleList, "visit_modulelist"),
    (ParameterDict, "visit_parameterdict"),
    (ParameterList, "visit_parameterlist"),
    (Module, "visit_module"),
    (Effect, "visit_effect"),
    (Parameter, "visit_param"),
)


class Mutator:
    """Walks a model and replaces its parts in place.

    Override a `visit_*` method, and return what replaces the part. To go on into a part's children,
    return `self.visit(name, node)`.

    Examples:
        >>> class Halve(nn.Mutator):
        ...     def visit_param(self, name, node):
        ...         return nn.Parameter(node.shape, "float16")
        >>> Halve().visit("", MLP()).up.weight.dtype
        'float16'
    """

    def visit(self, name: str, node: Any) -> Any:
        """Visit the children of a part, and return the part.

        Args:
            name: The part's dotted path.
            node: The part.
        """
        for key, child in list(node._children()) if isinstance(node, Module) else ():
            method = next((method for kind, method in _METHODS if isinstance(child, kind)), None)
            if method is not None:
                node._set_child(key, getattr(self, method)(child_path(name, key), child))
        return node

    def visit_module(self, name: str, node: Module) -> Any:
        """Visit a module that is not a container.

        Args:
            name: The part's dotted path.
            node: The part.
        """
        return self.visit(name, node)

    def visit_moduledict(self, name: str, node: ModuleDict) -> Any:
        """Visit a `ModuleDict`.

        Args:
            name: The part's dotted path.
            node: The part.
        """
        return self.visit(name, node)

    def visit_modulelist(self, name: str, node: ModuleList) -> Any:
        """Visit a `ModuleList`.

        Args:
            name: The part's dotted path.
            node: The part.
        """
        return self.visit(name, node)

    def visit_parameterdict(self, name: str, node: ParameterDict) -> Any:
        """Visit a `ParameterDict`.

        Args:
            name: The part's dotted path.
            node: The part.
        """
        return self.visit(name, node)

    def visit_parameterlist(self, name: str, node: ParameterList) -> Any:
        """Visit a `ParameterList`.

        Args:
            name: The part's dotted path.
            node: The part.
        """
        return self.visit(name, node)

    def visit_effect(self, name: str, node: Effect) -> Any:
        """Visit an effect.

        Args:
            name: The part's dotted path.
            node: The part.
        """
        return self.visit(name, node)

    def visit_param(self, name: str, node: Parameter) -> Any:
        """Visit a parameter.

        Args:
            name: The part's dotted path.
            node: The part.
        """
        return self.visit(name, node)
