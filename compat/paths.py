"""TVM's import paths, each with the places in Weft that hold its names.

This file has those for compiling, running and testing, and joins them with the tables for the IR,
the passes, tuning and `nn`.
"""

from __future__ import annotations

from .ir_paths import IR_PATHS, IR_SUBMODULES
from .nn_paths import NN_INSTEAD, NN_PATHS
from .pass_paths import PASS_INSTEAD, PASS_PATHS
from .path import Path, merged, names_from, with_submodules
from .tuning_paths import TUNING_INSTEAD, TUNING_PATHS, TUNING_SUBMODULES

_DEVICES = names_from(
    "compat.runtime_objects", "cpu cuda device ext_dev gpu=cuda hexagon metal opencl rocm vulkan"
)
_FUNCTIONS = names_from(
    "runtime",
    "get_global_func list_global_func_names register_func register_global_func=register_func "
    "remove_global_func",
) | names_from("compat.runtime_objects", "register_object")
_ERRORS = names_from("runtime", "InternalError=WeftError TVMError=WeftError")
_BUILDING = names_from("compat.build_api", "build compile lower")
_TENSORS = (
    names_from("compat.runtime_objects", "NDArray=Tensor Tensor array=tensor empty tensor")
    | names_from("runtime", "Device from_dlpack")
    | _DEVICES
)
_MACHINE = names_from("compat.runtime_objects", "VirtualMachine") | names_from(
    "runtime", "Executable VMExecutable=Executable VMInstrumentReturnKind"
)
_GRAPH_BUILD = Path((), _MACHINE | names_from("compat.build_api", "build=build_graph"))
_PIPELINES = names_from("compat.build_api", "get_default_pipeline get_pipeline")
_FFI = Path(
    (),
    names_from("compat.nodes.values", "Array Map Object convert dtype=DataType")
    | names_from(
        "compat.nodes.structural_equal",
        "get_first_structural_mismatch structural_equal structural_hash",
    )
    | names_from("compat.runtime_objects", "DLDeviceType Function Tensor device")
    | names_from("runtime", "Device Module=Executable Shape=ShapeTuple from_dlpack load_module")
    | names_from("compat.libraries", "system_lib")
    | _FUNCTIONS
    | _ERRORS,
)
_UTILITIES = {
    "": Path(),
    ".cc": Path((), names_from("compat.utilities", "create_shared cross_compiler get_cc")),
    ".utils": Path((), names_from("compat.utilities", "TempDirectory tempdir=TempDirectory which")),
    ".pickle_memoize": Path((), names_from("compat.utilities", "memoize")),
}
_EMPTY_UTILITIES = (
    "cblas clang cublas cudnn dnnl download hipblas mkl ndk nvcc popen_pool random rocm tar thrust "
    "xcode"
)
"""Files import these without needing them on a CPU, so each exists, and has no names."""

_RUNNING = {
    "tvm": Path((), names_from("", "__version__") | _BUILDING | _DEVICES | _ERRORS | _FUNCTIONS),
    **dict.fromkeys(("tvm_ffi", "tvm.ffi", "tvm._ffi"), _FFI),
    "tvm_ffi.access_path": Path((), names_from("compat.nodes.structural_equal", "AccessPath")),
    "tvm.base": Path((), _ERRORS | names_from("compat.utilities", "py_str")),
    **{
        f"tvm.{package}{rest}": row
        for package in ("contrib", "support")
        for rest, row in (
            _UTILITIES | {f".{name}": Path() for name in _EMPTY_UTILITIES.split()}
        ).items()
    },
    "tvm.support": Path((), names_from("compat.utilities", "libinfo")),
    "tvm.driver": Path((), _BUILDING),
    "tvm.error": Path(
        (),
        names_from("ir", "DiagnosticError")
        | names_from("compat.utilities", "OpAttributeInvalid OpError OpNotImplemented")
        | names_from("runtime.remote", "RPCError=RemoteError RPCSessionTimeoutError=RemoteTimeout")
        | _ERRORS,
    ),
    **dict.fromkeys(
        ("tvm.instrument", "tvm.ir.instrument"),
        Path(
            (),
            names_from(
                "passes",
                "DumpIR PassInstrument PassPrintingInstrument PassTimingInstrument "
                "PrintAfterAll PrintBeforeAll pass_instrument",
            ),
        ),
    ),
    "tvm.nd": Path((), _TENSORS),
    "tvm.relax": Path(
        (),
        {**_GRAPH_BUILD.names}
        | _PIPELINES
        | names_from("passes", "register_pipeline")
        | names_from("compat.python_modules", "BasePyModule"),
    ),
    "tvm.relax.ir": Path(),
    "tvm.relax.ir.instrument": Path((), names_from("passes", "WellFormedInstrument")),
    "tvm.relax.pipeline": Path(
        (),
        _PIPELINES
        | names_from("compat.build_api", "default_build_pipeline")
        | names_from("tune", "static_shape_tuning_pipeline"),
    ),
    "tvm.relax.vm": Path(("ops.vm",), _GRAPH_BUILD.names),
    "tvm.relax.vm_build": _GRAPH_BUILD,
    "tvm.rpc": Path((), names_from("compat.rpc", "LocalSession RPCSession Server connect")),
    "tvm.runtime": Path(
        ("runtime",),
        names_from("runtime", "Module=Executable")
        | names_from("runtime.vm.timing", "BenchmarkResult")
        | names_from("compat.nodes.scalars", "const")
        | names_from("compat.nodes.values", "DataType DataTypeCode Object String convert")
        | names_from("compat.runtime_objects", "PackedFunc=Function enabled")
        | names_from("compat.libraries", "load_static_library system_lib")
        | names_from("compat.parameter_files", "load_param_dict load_param_dict_from_file")
        | names_from("compat.parameter_files", "save_param_dict save_param_dict_to_file")
        | _TENSORS
        | _MACHINE,
    ),
    "tvm.target": Path(
        (),
        names_from("compat.target", "Target VirtualDevice bifrost cuda intel_graphics mali rocm"),
    ),
    "tvm.target.codegen": Path(
        (),
        names_from(
            "compat.target",
            "llvm_cpu_has_features=target_has_features llvm_get_cpu_features llvm_get_system_cpu "
            "llvm_get_intrinsic_name llvm_get_system_x86_vendor llvm_get_targets "
            "llvm_get_system_triple llvm_get_vector_width llvm_version_major target_has_features",
        )
        | names_from("dsl.tir", "llvm_lookup_intrinsic_id"),
    ),
}

_LIBRARIES = {
    f".{name}": Path((), names_from("compat.build_api", f"partition_for_{name}"))
    for name in ("cudnn", "cutlass", "tensorrt")
}
_TRAINING = Path(("training", "compat.training"))
_MODELS = {
    "tvm.relax.backend.pattern_registry": Path(("codegen.external",)),
    **{
        f"tvm.relax.backend.{group}{rest}": row
        for group in ("contrib", "cuda")
        for rest, row in {"": Path(), **_LIBRARIES}.items()
    },
    "tvm.relax.backend.contrib.example_npu": Path(("compat.example_npu",)),
    "tvm.relax.base_py_module": Path(("compat.python_modules",)),
    "tvm.relax.relax_to_pyfunc_converter": Path(("compat.python_modules",)),
    "tvm.relax.frontend": Path((), names_from("compat.models", "autopad detach_params")),
    "tvm.relax.frontend.onnx": Path((), names_from("frontends", "from_onnx")),
    "tvm.relax.frontend.torch": Path(
        (),
        names_from(
            "compat.models",
            "ExportedProgramImporter dynamo_capture_subgraphs from_exported_program from_fx "
            "relax_dynamo",
        ),
    ),
    "tvm.relax.training": _TRAINING,
    "tvm.relax.training.loss": Path(("training.loss",)),
}

_AST = names_from("compat.testing.ast_printer", "ASTPrinter dump_ast")
_TESTING = {
    "tvm.relax.testing": Path(("compat.testing.modules",), _AST),
    "tvm.relax.testing.ast_printer": Path((), _AST),
    "tvm.relax.testing.lib_comparator": Path(("compat.testing.vm",)),
    "tvm.relax.testing.nn": Path(("compat.testing.layers",), is_alias=True),
    "tvm.relax.testing.vm": Path(("compat.testing.vm",)),
    "tvm.testing": Path(
        ("testing", "compat.testing.marks"),
        names_from("compat.testing.before_after", "CompareBeforeAfter")
        | names_from("compat.testing.references", "check_bool_expr_is_true"),
    ),
    # Installing Weft has enabled its own plugin.
    "tvm.testing.plugin": Path(),
    "tvm.topi.testing": Path(("compat.testing.references",), is_alias=True),
}

_SUBMODULES = (
    IR_SUBMODULES
    | TUNING_SUBMODULES
    | {
        "tvm._ffi": "base",
        "tvm.driver": "build_module",
        "tvm.relax.frontend": "common",
        "tvm.relax.frontend.onnx": "onnx_frontend",
        "tvm.relax.frontend.torch": "dynamo exported_program_translator",
        "tvm.relax.training": "optimizer setup_trainer trainer utils",
        "tvm.rpc": "client server",
        "tvm.runtime": "container module ndarray relax_vm vm",
        "tvm.target": "target",
        "tvm.testing": "env utils",
        "tvm_ffi": "container registry",
    }
)

PATHS = with_submodules(
    merged(PASS_PATHS, NN_PATHS, IR_PATHS, _RUNNING, _MODELS, TUNING_PATHS, _TESTING), _SUBMODULES
)

_SCHEDULE_INTERNALS = (
    "BlockDependenceInfo ScheduleState StmtSRef block_scope schedule.DepKind schedule.state "
    "schedule.InstructionKind schedule.ScheduleState schedule.StmtSRef "
    "schedule.analysis.TensorizeInfo schedule.analysis.get_auto_tensorize_mapping_info "
    "schedule.analysis.get_tensorize_loop_mapping schedule.analysis.suggest_index_map"
)
_GPU_INTRINSICS = "cuda hexagon metal rocm"
_TUNING_INTERNALS = (
    "testing cost_model.xgb_model.PackSum feature_extractor runner.rpc_runner.T_ARGUMENT_LIST "
    "runner.rpc_runner.T_ARG_INFO_JSON_OBJ_LIST task_scheduler.PyTaskScheduler "
    "task_scheduler.TaskScheduler trace_apply utils.get_global_func_with_default_on_worker"
)
INTERNALS = frozenset(
    {
        *(
            f"tvm.{top}meta_schedule.{name}"
            for top in ("", "s_tir.")
            for name in _TUNING_INTERNALS.split()
        ),
        *(f"tvm.rpc.{name}" for name in ("base", "proxy", "tracker")),
        *(
            f"tvm.{top}.tensor_intrin.{name}"
            for top in ("tir", "s_tir")
            for name in _GPU_INTRINSICS.split()
        ),
        "tvm.relax.ExecBuilder",
        "tvm.testing.tir",
        *(f"tvm.{top}.{name}" for top in ("tir", "s_tir") for name in _SCHEDULE_INTERNALS.split()),
        "tvm.relax.testing.runtime_builtin",
        "tvm.relax.testing.transform",
        "tvm.script.parser.relax.entry",
    }
)
"""What Weft lacks, and files import beside much that it has. These raise their error when used."""

INSTEAD = {
    **NN_INSTEAD,
    **PASS_INSTEAD,
    **TUNING_INSTEAD,
    "tvm.relay": "weft.frontends.from_relay reads Relay's text",
    "tvm.rpc.connect_tracker": "rpc.connect reaches a `weft serve` directly",
    "tvm.autotvm": "tvm.meta_schedule tunes kernels",
    "tvm.auto_scheduler": "tvm.meta_schedule tunes kernels",
    "tvm.te.create_schedule": "schedule the result of te.create_prim_func with tvm.tir.Schedule",
}
"""What to use in the place of the larger parts that Weft leaves out."""
