"""Let buffers whose lifetimes do not overlap share their memory."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ....ir import find_all, substitute, tir
from ...manager import Pass
from ..rewriting import body_pass, escaping_pointers, rewrite_statements


@dataclass
class _Storage:
    users: list[tir.Buffer]
    last_use: int


def StorageRewrite() -> Pass:
    """Merge the allocations of one sequence that are never in use at the same time.

    They must have constant sizes, one dtype and one scope. Shared memory is left alone, since its
    reuse would need more barriers.
    """
    return body_pass("StorageRewrite", lambda func: rewrite_statements(func.body, _merged))


def _size(buffer: tir.Buffer) -> float:
    return math.prod(getattr(each, "value", math.inf) for each in buffer.shape)


def _merged(stmt: tir.Stmt) -> tir.Stmt:
    if not isinstance(stmt, tir.SeqStmt):
        return stmt
    parts, escaping = stmt.seq, escaping_pointers(stmt)
    declarations = tir.AllocBuffer, tir.DeclBuffer
    uses = [set() if isinstance(p, declarations) else set(find_all(p, tir.Var)) for p in parts]
    lifetimes = {
        part.buffer: used
        for part in parts
        if isinstance(part, tir.AllocBuffer)
        and _size(part.buffer) < math.inf
        and not (part.buffer.strides or part.buffer.data in escaping)
        and not part.buffer.scope().startswith("shared")
        and (used := [at for at, names in enumerate(uses) if part.buffer.data in names])
    }
    storages: list[_Storage] = []
    for buffer, used in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        kind = buffer.dtype, buffer.scope()
        free = [s for s in storages if s.last_use < used[0]]
        if fitting := [s for s in free if (s.users[0].dtype, s.users[0].scope()) == kind]:
            fitting[0].users.append(buffer)
            fitting[0].last_use = used[-1]
        else:
            storages.append(_Storage([buffer], used[-1]))
    shared = [each.users for each in storages if len(each.users) > 1]
    if not shared:
        return stmt
    pools = {user.data: pool for users in shared for pool in [_pool(users)] for user in users}
    rest = [
        tir.DeclBuffer(p.buffer) if isinstance(p, tir.AllocBuffer) and p.buffer.data in pools else p
        for p in parts
    ]
    allocations = map(tir.AllocBuffer, dict.fromkeys(pools.values()))
    return tir.seq([*allocations, *substitute(rest, {k: v.data for k, v in pools.items()})])


def _pool(users: list[tir.Buffer]) -> tir.Buffer:
    first, size = users[0], int(max(map(_size, users)))
    return tir.decl_buffer([size], first.dtype, f"{first.name}_storage", scope=first.scope())
