"""TVM's paths for the IR of both levels, and for the ways to build it."""

from __future__ import annotations

from .path import Path, names_from

_COMPARING = names_from(
    "compat.nodes.structural_equal",
    "assert_structural_equal get_first_structural_mismatch structural_equal structural_hash",
)
_CONTAINERS = names_from("compat.nodes.values", "Array Map")
_SHARED_TYPES = names_from(
    "ir.relax", "FuncType=FuncStructInfo PrimType=PrimStructInfo TupleType=TupleStructInfo"
) | names_from("compat.nodes.types", "Type")
_EXTREMA = names_from("compat.nodes.scalars", "const max=maximum min=minimum")
_RENEW = names_from("analysis.kernel_structure", "renew_defs")
_VISITORS = names_from("compat.nodes.stmt_visitors", "PyStmtExprMutator PyStmtExprVisitor")

_KERNEL_LEVEL = Path(
    ("ir.tir", "builder.scalar_functions", "dsl.tir"),
    names_from("schedule", "Schedule ScheduleError TensorIntrin Trace")
    | names_from("ir.tir", "Expr=PrimExpr ret=Return")
    | names_from("ir.tir.expr", "ExprOp=ExprOperators")
    | names_from(
        "compat.nodes.scalars",
        "Broadcast Buffer Call IntImm IterVar ProducerLoad Ramp Range Reduce SizeVar Var call_tir "
        "decl_buffer trace",
    )
    | names_from(
        "compat.nodes.statements",
        "Allocate AllocateConst AssertStmt AttrStmt Block BlockRealize BufferRealize DeclBuffer "
        "Evaluate For ForKind LetStmt PrimFunc SBlock=Block SBlockRealize=BlockRealize SeqStmt "
        "stmt_list stmt_seq",
    )
    | names_from("builder.te", "comm_reducer sum")
    | names_from(
        "builder.layout",
        "BijectiveLayout Layout SBijectiveLayout=BijectiveLayout SLayout=Layout bijective_layout "
        "layout sbijective_layout=bijective_layout slayout=layout",
    )
    | names_from("compat.build_api", "build")
    | _EXTREMA
    | _VISITORS
    | _RENEW,
)
_KERNEL_PATHS = {
    "": _KERNEL_LEVEL,
    **dict.fromkeys(
        (".buffer", ".data_layout", ".expr", ".function", ".op", ".stmt"), _KERNEL_LEVEL
    ),
    ".functor": Path((), _VISITORS | names_from("passes", "mutator visitor")),
    ".generic": Path((), names_from("ir.tir", "add cast floordiv multiply subtract")),
    ".ir_builder": Path(("compat.nodes.ir_builder",)),
    ".stmt_functor": Path(
        (),
        names_from("ir", "substitute")
        | names_from("compat.nodes.stmt_visitors", "ir_transform post_order_visit pre_order_visit")
        | _RENEW,
    ),
}

_GRAPH_NODES = Path(
    ("ir.relax",),
    names_from(
        "compat.nodes.graphs",
        "Call Constant DataflowVar ExternFunc Function PrimValue Var const extern=ExternFunc "
        "get_shape_of prim_value _update_struct_info=update_struct_info",
    )
    | names_from("compat.nodes.values", "Span")
    | names_from("compat.nodes.types", "PackedFuncType ShapeType TensorType")
    | names_from("ir.relax", "AnyType=ObjectStructInfo ObjectType=ObjectStructInfo")
    | names_from("ir.relax.expr", "convert_to_expr=as_expr")
    | _SHARED_TYPES,
)
_CALLS = names_from(
    "dsl.relax",
    "call_builtin_with_ctx call_dps_packed call_inplace_packed call_pure_packed call_py_func "
    "call_tir call_tir_inplace call_tir_with_grad invoke_closure invoke_pure_closure",
)
"""The script's forms of the calls, which take the keywords of every release."""
_OPERATOR_GROUPS = ("builtin", "grad", "image", "memory", "nn", "vision", "vm")
_OPERATOR_FILES = (
    "base binary create datatype index linear_algebra manipulate mask qdq sampling search set "
    "sorting statistical ternary unary"
)
_LEVELS = {"ir": "dsl.ir", "relax": "dsl.relax", "tir": "dsl.tir", "tirx": "dsl.tir"}
_DECORATORS = names_from("dsl", "from_source=parse ir_module parse")
_PATTERNS = Path(
    ("passes.patterns", "compat.patterns"),
    names_from("passes.patterns.language", "TypePattern=StructInfoPattern"),
)
_TOPI, _STAGES = "compat.tensor_expressions", "compat.lowerings.topi"

IR_PATHS = {
    "tvm": Path(
        (),
        names_from("ir", "IRModule")
        | names_from("compat.nodes.values", "DataType DataTypeCode Object"),
    ),
    "tvm.arith": Path(("compat.arith", "analysis.arith")),
    "tvm.container": Path((), _CONTAINERS),
    "tvm.ir": Path(
        ("ir",),
        names_from("compat.nodes.operators", "Op register_op_attr")
        | names_from("compat.nodes.scalars", "Range")
        | names_from("compat.nodes.types", "EnvFunc PointerType")
        | names_from("compat.nodes.values", "DictAttrs SourceName Span make_node")
        | names_from("ir", "BaseExpr=Node")
        | names_from("ir.tir", "PrimExpr")
        | names_from("ir.relax", "Expr RelaxExpr=Expr")
        | names_from("ir.target", "DummyGlobalInfo")
        | _COMPARING
        | _CONTAINERS
        | _SHARED_TYPES,
    ),
    **{
        f"tvm.{level}{rest}": row
        for level in ("tir", "tirx", "s_tir")
        for rest, row in _KERNEL_PATHS.items()
    },
    "tvm.relax": Path(
        ("ir.relax", "ops"),
        {**_GRAPH_NODES.names}
        | names_from("builder", "BlockBuilder")
        | names_from("passes", "PyExprMutator PyExprVisitor")
        | names_from("passes.patterns", "DataflowBlockRewrite")
        | _CALLS,
    ),
    **{f"tvm.relax.{name}": _GRAPH_NODES for name in ("expr", "struct_info", "ty", "type")},
    "tvm.relax.analysis": Path(
        ("analysis",),
        names_from("compat.build_api", "remove_all_unused")
        | names_from(
            "compat.nodes.types",
            "derive_call_ret_struct_info derive_call_ret_type=derive_call_ret_struct_info "
            "get_static_type",
        )
        | names_from(
            "analysis",
            "definable_tir_vars_in_type=definable_tir_vars_in_struct_info "
            "tir_vars_in_type=tir_vars_in_struct_info "
            "type_base_check=struct_info_base_check type_lca=struct_info_lca",
        ),
    ),
    "tvm.relax.binding_rewrite": Path((), names_from("passes.patterns", "DataflowBlockRewrite")),
    "tvm.relax.block_builder": Path((), names_from("builder", "BlockBuilder")),
    "tvm.relax.dpl": _PATTERNS,
    "tvm.relax.expr_functor": Path(
        (), names_from("passes", "PyExprMutator PyExprVisitor mutator visitor")
    ),
    "tvm.relax.op": Path(("ops", "dsl.relax"), _CALLS),
    **{
        f"tvm.relax.op.{group}{rest}": Path((f"ops.{group}",))
        for group in _OPERATOR_GROUPS
        for rest in ("", f".{group}")
    },
    "tvm.relax.transform.legalize_ops": Path(
        (), names_from("compat.nodes.operators", "register_legalize")
    ),
    "tvm.relax.utils": Path(
        (),
        names_from("compat.nodes.graphs", "copy_with_new_vars")
        | names_from("ir.relax.expr", "convert_to_expr=as_expr"),
    ),
    "tvm.relax.utils.args_converter": Path(("compat.arguments",)),
    "tvm.script": Path((), _DECORATORS),
    "tvm.script.highlight": Path((), names_from("compat.utilities", "cprint")),
    "tvm.script.ir_builder": Path((), names_from("dsl", "IRBuilder")),
    "tvm.script.parser": Path((), _DECORATORS),
    **{
        f"tvm.script{group}.{level}": Path((own,), is_alias=True)
        for group in ("", ".ir_builder", ".parser")
        for level, own in _LEVELS.items()
    },
    "tvm.te": Path(
        ("builder.te", "builder.scalar_functions"),
        names_from("ir.tir", "Select add multiply subtract")
        | names_from(
            "builder.te.tensor", "ComputeOp=ComputeStage ExternOp=ExternStage ScanOp=ScanStage"
        )
        | names_from("compat.nodes.scalars", "thread_axis")
        | names_from(_TOPI, "AXIS_SEPARATOR PlaceholderOp compute create_prim_func placeholder")
        | names_from(_TOPI, "tag_scope")
        | _EXTREMA,
    ),
    "tvm.topi": Path(
        ("ops.topi",),
        names_from(_TOPI, "ceil_log2")
        | names_from(_STAGES, "clip concatenate flip isfinite isinf logical_and logical_or repeat")
        | names_from(_STAGES, "reshape stack tile where")
        | names_from("ops.topi", "fast_erf=erf fast_exp=exp fast_tanh=tanh"),
    ),
    "tvm.topi.image": Path((), names_from(_TOPI, "resize2d")),
    "tvm.topi.nn": Path(
        ("ops.topi.nn",),
        names_from(_TOPI, "adaptive_pool upsampling")
        | names_from(_STAGES, "conv2d conv2d_nchw conv2d_nhwc log_softmax rms_norm softmax")
        | names_from(_STAGES, "fast_softmax=softmax"),
    ),
    "tvm.topi.utils": Path((), names_from("compat.utilities", "get_const_int get_const_tuple")),
}

IR_SUBMODULES = {
    "tvm.arith": "analyzer",
    "tvm.ir": "attrs base container expr function global_info module op type",
    "tvm.relax.analysis": "analysis",
    "tvm.relax.dpl": "context pattern rewrite",
    "tvm.relax.op": _OPERATOR_FILES,
    "tvm.relax.transform.legalize_ops": "common",
    "tvm.script.ir_builder": "base",
    "tvm.te": "operation tensor",
    "tvm.topi": "broadcast math reduction transform",
    "tvm.topi.nn": "pooling",
}
