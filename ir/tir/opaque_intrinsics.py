"""The intrinsics that scripts may name but whose meaning lies outside Weft, and their spellings.

They are plain `Call`s: the parser builds them and the printer writes them from this one table.
"""

from __future__ import annotations

from typing import Literal, NamedTuple


class OpaqueIntrinsic(NamedTuple):
    """Where a call's dtype comes from, and what the current dialect calls the intrinsic.

    "fixed": it is always `dtype`. "leading" and "trailing": it is written as the first or the
    last argument, or as `dtype=`. "operand": it is that of the argument at `operand`.
    """

    convention: Literal["fixed", "leading", "trailing", "operand"]
    dtype: str = "void"
    operand: int = 0
    current_name: str | None = None


def _rows(names: str, row: OpaqueIntrinsic) -> dict[str, OpaqueIntrinsic]:
    return dict.fromkeys(names.split(), row)


def _fixed(dtype: str, current_name: str | None = None) -> OpaqueIntrinsic:
    return OpaqueIntrinsic("fixed", dtype, current_name=current_name)


def _leading(current_name: str | None = None) -> OpaqueIntrinsic:
    return OpaqueIntrinsic("leading", current_name=current_name)


OPAQUE_INTRINSICS: dict[str, OpaqueIntrinsic] = {
    **_rows(
        "call_extern call_pure_extern call_llvm_intrin call_llvm_pure_intrin type_annotation "
        "get_active_lane_mask vectorlow vectorhigh vectorcombine mma_store mma_fill "
        "ptx_cp_async_bulk ptx_ldg32 masked_load",
        _leading(),
    ),
    **_rows("tvm_struct_get ptr_byte_offset", OpaqueIntrinsic("trailing")),
    **_rows(
        "tvm_call_packed tvm_call_cpacked tvm_call_packed_lowered tvm_call_cpacked_lowered "
        "tvm_call_trace_packed tvm_struct_set tvm_storage_sync TVMBackendFreeWorkspace "
        "anylist_resetitem anylist_setitem_call_packed anylist_setitem_call_cpacked "
        "q_multiply_shift q_multiply_shift_per_axis vscale dp4a undef dma_copy dma_wait "
        "dma_start_group dma_end_group tvm_check_return tvm_global_barrier_kinit",
        _fixed("int32"),
    ),
    **_rows(
        "address_of tvm_access_ptr tvm_stack_alloca tvm_stack_make_shape tvm_stack_make_array "
        "tvm_tuple tvm_throw_last_error tvm_thread_allreduce tvm_fill_fragment tvm_mma_sync "
        "tvm_bmma_sync tvm_load_matrix_sync tvm_store_matrix_sync TVMBackendAllocWorkspace "
        "start_profile_intrinsic end_profile_intrinsic anylist_getitem lookup_param "
        "handle_add_byte_offset tvm_static_handle tvm_context_id",
        _fixed("handle"),
    ),
    **_rows("assume isnullptr ignore_loop_partition", _fixed("bool")),
    **_rows(
        "masked_store thread_return prefetch cooperative_tensor_fill cooperative_tensor_load "
        "cooperative_tensor_store cooperative_tensor_multiply_accumulate print_buffer "
        "call_external_kernel",
        _fixed("void"),
    ),
    **_rows(
        "tvm_warp_shuffle tvm_warp_shuffle_up tvm_warp_shuffle_down tvm_warp_shuffle_xor "
        "cuda.__shfl_sync cuda.__shfl_up_sync cuda.__shfl_down_sync cuda.__shfl_xor_sync",
        OpaqueIntrinsic("operand", operand=1),
    ),
    "tvm_thread_invariant": OpaqueIntrinsic("operand"),
    **_rows("tvm_warp_activemask cuda.__activemask", _fixed("uint32")),
    "ptx_mma": _leading("ptx.mma.legacy"),
    "ptx_mma_sp": _leading("ptx.mma.sp"),
    "ptx_ldmatrix": _leading("ptx.ldmatrix_legacy"),
    "ptx_cp_async": _leading("ptx.cp_async.legacy"),
    "ptx_commit_group": _fixed("void", "ptx.cp_async.commit_group"),
    "ptx_wait_group": _fixed("void", "ptx.cp_async.wait_group"),
    **_rows(
        "ptx_cp_async_barrier ptx_init_barrier_thread_count ptx_arrive_barrier "
        "ptx_arrive_barrier_expect_tx ptx_wait_barrier create_barriers",
        _fixed("void"),
    ),
    "make_filled_simdgroup_matrix": _fixed("handle", "metal.make_filled_simdgroup_matrix"),
    "simdgroup_load": _fixed("handle", "metal.simdgroup_load"),
    "simdgroup_store": _fixed("handle", "metal.simdgroup_store"),
    "simdgroup_multiply_accumulate": _fixed("handle", "metal.simdgroup_multiply_accumulate"),
    "ptx.elect_sync": _fixed("uint32"),
    "ptx.map_shared_rank": _fixed("uint64"),
    "cuda.make_float2": _fixed("uint64"),
    **_rows("cuda.warp_sum cuda.warp_max cuda.warp_min", OpaqueIntrinsic("operand")),
}
"""By `Call.op`, which is also the name after `T.`."""

SHORT_NAMES = {
    "call_packed": "tvm_call_packed",
    "call_cpacked": "tvm_call_cpacked",
    "call_packed_lowered": "tvm_call_packed_lowered",
    "call_cpacked_lowered": "tvm_call_cpacked_lowered",
}
"""The usual spellings of some rows."""

VENDORS = frozenset({"cuda", "metal", "nki", "nvshmem", "ptx", "ptx_legacy", "s_tir", "webgpu"})
"""Any `T.VENDOR.a.b(...)` without a row is the call "VENDOR.a.b". Its dtype is given as `dtype=`
and is otherwise void; its other keywords are the call's `attrs`."""
