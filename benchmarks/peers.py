"""Set up the systems that Weft is measured beside."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples"))


def threads():
    return int(os.environ.get("WEFT_NUM_THREADS", 0)) or os.cpu_count()


def onnx_runtime(model):
    """A session for a path or for bytes, with all optimisations on and as many threads as Weft."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def openvino(path):
    """A function of a list of arrays. It computes in float32, on as many threads as Weft."""
    import openvino

    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads(),
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def minilm_onnx():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
