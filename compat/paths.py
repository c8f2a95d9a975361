"""TVM's import paths, each with the places in Weft that hold its names."""

from __future__ import annotations

from .nn_paths import NN_INSTEAD, NN_PATHS
from .pass_paths import PASS_INSTEAD, PASS_PATHS
from .path import Path
from .path import names_from as _from

_DEVICES = _from("runtime", "cuda device gpu=cuda opencl") | _from("compat.building", "cpu")
_FUNCTIONS = _from("runtime", "get_global_func register_func register_global_func=register_func")
_ERRORS = _from("runtime", "InternalError=WeftError TVMError=WeftError")
_EXTREMA = _from("compat.nodes", "max=maximum min=minimum")
_LEVELS = {"ir": "dsl.ir", "relax": "dsl.relax", "tir": "dsl.tir", "tirx": "dsl.tir"}
_DECORATORS = _from("dsl", "from_source=parse ir_module parse")
_TENSORS = Path(
    (),
    _from("runtime", "NDArray=Tensor Tensor array=tensor empty from_dlpack") | _DEVICES,
)
_RENEW = _from("analysis.kernel_structure", "renew_defs")
_KERNEL_LEVEL = Path(
    ("ir.tir", "builder.scalar_functions", "dsl.tir"),
    _from("schedule", "Schedule ScheduleError TensorIntrin")
    | _from("compat.nodes", "Call=KernelCall LetStmt PrimFunc")
    | _from("dsl.tir", "SizeVar")
    | _from("builder.te", "comm_reducer sum")
    | _from("builder.layout", "BijectiveLayout Layout bijective_layout layout")
    | _from("ir.tir", "SBlock=Block")
    | _EXTREMA
    | _from("passes", "PyStmtExprMutator PyStmtExprVisitor")
    | _from("ir.tir", "stmt_list=statements")
    | _RENEW
    | _from("compat.building", "build"),
)
_KERNEL_PATHS = {
    "": _KERNEL_LEVEL,
    ".expr": Path(("ir.tir",)),
    ".function": Path(("ir.tir",), _from("schedule", "TensorIntrin")),
    ".functor": Path((), _from("passes", "PyStmtExprMutator PyStmtExprVisitor mutator visitor")),
    ".generic": Path((), _from("ir.tir", "add cast floordiv multiply subtract")),
    ".op": Path(("dsl.tir",)),
    ".stmt": Path(("ir.tir",)),
    ".stmt_functor": Path(
        (),
        _from("ir", "substitute")
        | _RENEW
        | _from("compat.nodes", "ir_transform post_order_visit pre_order_visit"),
    ),
}
_MACHINE = _from("compat.building", "build=build_graph") | _from(
    "runtime", "Executable VirtualMachine"
)
_LIBRARY_PATHS = {
    "": Path(),
    **{
        f".{name}": Path((), _from("compat.building", f"partition_for_{name}"))
        for name in ("cudnn", "cutlass")
    },
}
_PATTERNS = Path(("passes.patterns",))

PATHS: dict[str, Path] = {
    "tvm": Path(
        (),
        _from("", "__version__")
        | _from("ir", "IRModule")
        | _from("compat.building", "build compile lower")
        | _from("compat.nodes", "DataType")
        | _DEVICES
        | _ERRORS
        | _FUNCTIONS,
    ),
    "tvm.ffi": Path((), _FUNCTIONS),
    "tvm._ffi": Path((), _ERRORS | _FUNCTIONS),
    "tvm._ffi.base": Path((), _ERRORS),
    "tvm.base": Path((), _ERRORS),
    "tvm.contrib": Path(),
    "tvm.contrib.utils": Path((), _from("compat.utilities", "tempdir=TempDirectory")),
    "tvm.arith": Path(("analysis.arith",)),
    "tvm.driver": Path((), _from("compat.building", "build compile lower")),
    "tvm.error": Path((), _from("ir", "DiagnosticError") | _ERRORS),
    "tvm.ir": Path(
        ("ir",),
        _from("compat.nodes", "Op Range")
        | _from("ir.tir", "PointerType PrimExpr")
        | _from("ir.relax", "RelaxExpr=Expr")
        | _from("ir.target", "DummyGlobalInfo"),
    ),
    "tvm.ir.base": Path(("ir",)),
    "tvm.ir.expr": Path((), _from("ir", "GlobalVar") | _from("ir.tir", "PrimExpr")),
    "tvm.ir.op": Path((), _from("compat.nodes", "Op")),
    "tvm.ir.module": Path((), _from("ir", "IRModule")),
    **PASS_PATHS,
    **dict.fromkeys(
        ("tvm.instrument", "tvm.ir.instrument"),
        Path(
            (),
            _from(
                "passes",
                "DumpIR PassInstrument PassPrintingInstrument PassTimingInstrument "
                "PrintAfterAll PrintBeforeAll pass_instrument",
            ),
        ),
    ),
    **{
        f"{package}.meta_schedule{rest}": Path(("tune",), _from("compat.building", "JSONDatabase"))
        for package in ("tvm", "tvm.s_tir")
        for rest in ("", ".database", ".relax_integration", ".tir_integration")
    },
    "tvm.nd": _TENSORS,
    "tvm.runtime": Path(
        ("runtime",),
        _from("runtime", "Module=Executable NDArray=Tensor")
        | _from("ir.tir", "const convert")
        | _from("compat.nodes", "DataType")
        | _from("compat.utilities", "enabled")
        | _DEVICES,
    ),
    "tvm.runtime.container": Path((), _from("runtime", "ShapeTuple")),
    "tvm.runtime.ndarray": _TENSORS,
    "tvm.runtime.relax_vm": Path(("runtime",)),
    "tvm.runtime.vm": Path(("runtime",)),
    "tvm.relax": Path(
        ("ir.relax", "ops"),
        _from("builder", "BlockBuilder")
        | _from("compat.building", "build=build_graph")
        | _from("compat.nodes", "Call=GraphCall extern")
        | _from("passes", "PyExprMutator PyExprVisitor get_pipeline register_pipeline")
        | _from("compat.building", "get_default_pipeline")
        | _from("dsl.relax", "call_dps_packed call_pure_packed call_tir call_tir_inplace")
        | _from(
            "ir.relax",
            "AnyType=ObjectStructInfo FuncType=FuncStructInfo ShapeType=ShapeStructInfo "
            "TensorType=TensorStructInfo TupleType=TupleStructInfo",
        )
        | _from("runtime", "Executable VMExecutable=Executable VMInstrumentReturnKind")
        | _from("runtime", "VirtualMachine"),
    ),
    "tvm.relax.analysis": Path(("analysis",), _from("compat.building", "remove_all_unused")),
    "tvm.relax.backend.pattern_registry": Path(("codegen.external",)),
    **{
        f"tvm.relax.backend.{group}{rest}": row
        for group in ("contrib", "cuda")
        for rest, row in _LIBRARY_PATHS.items()
    },
    "tvm.relax.binding_rewrite": Path((), _from("passes.patterns", "DataflowBlockRewrite")),
    "tvm.relax.block_builder": Path((), _from("builder", "BlockBuilder")),
    "tvm.relax.dpl": _PATTERNS,
    "tvm.relax.dpl.context": _PATTERNS,
    "tvm.relax.dpl.pattern": _PATTERNS,
    "tvm.relax.dpl.rewrite": _PATTERNS,
    "tvm.relax.expr": Path(("ir.relax",), _from("compat.nodes", "Call=GraphCall")),
    "tvm.relax.expr_functor": Path(
        (), _from("passes", "PyExprMutator PyExprVisitor mutator visitor")
    ),
    "tvm.relax.frontend": Path((), _from("compat.models", "detach_params")),
    **NN_PATHS,
    "tvm.relax.frontend.onnx": Path((), _from("frontends", "from_onnx")),
    "tvm.relax.frontend.torch": Path(
        (), _from("frontends", "from_exported_program") | _from("compat.models", "from_fx")
    ),
    "tvm.relax.ir": Path(),
    "tvm.relax.ir.instrument": Path((), _from("passes", "WellFormedInstrument")),
    "tvm.relax.op": Path(("ops", "dsl.relax")),
    **{
        f"tvm.relax.op.{group}": Path((f"ops.{group}",))
        for group in ("builtin", "grad", "image", "memory", "nn", "vision", "vm")
    },
    "tvm.relax.struct_info": Path(("ir.relax",)),
    "tvm.relax.testing": Path((), _from("printer", "dump_ast")),
    "tvm.relax.testing.ast_printer": Path((), _from("printer", "dump_ast")),
    "tvm.relax.training": Path(("training",)),
    "tvm.relax.training.optimizer": Path(("training",)),
    "tvm.relax.training.utils": Path(("training",)),
    "tvm.relax.transform.tuning_api": Path((), _from("tune", "Choice Knob Trace")),
    "tvm.relax.utils": Path((), _from("compat.nodes", "copy_with_new_vars")),
    "tvm.relax.vm": Path(("ops.vm",), _MACHINE),
    "tvm.relax.vm_build": Path((), _MACHINE),
    "tvm.script": Path((), _DECORATORS),
    "tvm.script.highlight": Path((), _from("compat.utilities", "cprint")),
    **{f"tvm.script.{level}": Path((own,), is_alias=True) for level, own in _LEVELS.items()},
    "tvm.script.ir_builder": Path((), _from("dsl", "IRBuilder")),
    "tvm.script.ir_builder.base": Path((), _from("dsl", "IRBuilder")),
    **{
        f"tvm.script.ir_builder.{level}": Path((own,), is_alias=True)
        for level, own in _LEVELS.items()
    },
    "tvm.script.parser": Path((), _DECORATORS),
    **{f"tvm.script.parser.{level}": Path((own,), is_alias=True) for level, own in _LEVELS.items()},
    "tvm.target": Path((), _from("compat.target", "Target cuda")),
    "tvm.te": Path(
        ("builder.te", "builder.scalar_functions"), _from("ir.tir", "Select") | _EXTREMA
    ),
    "tvm.testing": Path(("testing",)),
    "tvm.testing.utils": Path(("testing",)),
    **{
        f"tvm.{level}{rest}": row
        for level in ("tir", "tirx", "s_tir")
        for rest, row in _KERNEL_PATHS.items()
    },
    "tvm.topi": Path(("ops.topi",)),
    "tvm.topi.utils": Path((), _from("compat.utilities", "get_const_tuple")),
    "tvm.topi.nn": Path(("ops.topi.nn",)),
}

INSTEAD = {
    **NN_INSTEAD,
    **PASS_INSTEAD,
    "tvm.relay": "weft.frontends.from_relay reads Relay's text",
    "tvm.rpc": "`weft serve` and weft.runtime.remote.connect run artifacts on other machines",
    "tvm.autotvm": "tvm.meta_schedule tunes kernels",
    "tvm.auto_scheduler": "tvm.meta_schedule tunes kernels",
    "tvm.relax.testing.nn": "build the model with relax.BlockBuilder",
    "tvm.te.create_schedule": "schedule the result of te.create_prim_func with tvm.tir.Schedule",
}
"""What to use in the place of the larger parts that Weft leaves out."""
