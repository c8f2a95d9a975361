"""TVM's constructors and attributes for Weft's nodes.

A constructor is a facade that makes a native node, and an attribute is lent by `compat.members`.
`statements.py` shows both, for the part of the IR whose shape differs most. Importing this package
registers every attribute.
"""

from . import graphs, index_maps, operators, printing, scalars, statements, types, values

__all__ = [
    "graphs",
    "index_maps",
    "operators",
    "printing",
    "scalars",
    "statements",
    "types",
    "values",
]
