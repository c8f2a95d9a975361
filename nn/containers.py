"""Lists and dictionaries whose items belong to the model, as those of plain ones do not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, ClassVar, TypeVar

from .module import Module
from .tensor import Parameter

_Item = TypeVar("_Item")


class _Container(Module):
    _item_type: ClassVar[type] = object
    _items: Any

    # The collection base classes would compare contents, and so make a module unhashable.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def _checked(self, item: Any) -> Any:
        if not isinstance(item, self._item_type):
            kinds = type(self).__name__, self._item_type.__name__, type(item).__name__
            raise TypeError("a {} holds each item as an nn.{}, not as {}".format(*kinds))
        return item

    def _entries(self) -> Mapping[Any, Any]:
        return self._items

    def _children(self) -> Iterable[tuple[Any, Any]]:
        return [*self._entries().items(), *super()._children()]

    def _set_child(self, key: Any, child: Any) -> None:
        if key in vars(self):
            setattr(self, key, child)
        else:
            self[key] = child

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, item: Any) -> None:
        self._items[key] = self._checked(item)

    def __delitem__(self, key: Any) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class _List(_Container, MutableSequence[_Item]):
    def __init__(self, items: Iterable[_Item] | None) -> None:
        self._items = [self._checked(item) for item in items or ()]

    def _entries(self) -> Mapping[int, _Item]:
        return dict(enumerate(self._items))

    def insert(self, index: int, value: _Item) -> None:
        self._items.insert(index, self._checked(value))


class _Dict(_Container, MutableMapping[str, _Item]):
    def __init__(self, items: Mapping[str, _Item] | None) -> None:
        self._items = {}
        self.update(items or {})


class ModuleList(_List[Module]):
    """A list of modules, whose positions become part of their parameters' paths.

    Calling the list applies each module in turn.

    Args:
        modules: The initial items.

    Examples:
        >>> list(nn.ModuleList([nn.Linear(4, 4), nn.ReLU()]).state_dict())
        ['0.weight', '0.bias']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        """Pass `x` through each module."""
        for module in self:
            x = module(x)
        return x


class ModuleDict(_Dict[Module]):
    """A dictionary of modules, whose keys become part of their parameters' paths.

    Args:
        modules: The initial items.
    """

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__(modules)


class ParameterList(_List[Parameter]):
    """A list of parameters, whose positions become part of their paths.

    Args:
        params: The initial items.
    """

    _item_type = Parameter

    def __init__(self, params: Iterable[Parameter] | None = None) -> None:
        super().__init__(params)


class ParameterDict(_Dict[Parameter]):
    """A dictionary of parameters, whose keys become part of their paths.

    Args:
        params: The initial items.
    """

    _item_type = Parameter

    def __init__(self, params: Mapping[str, Parameter] | None = None) -> None:
        super().__init__(params)
