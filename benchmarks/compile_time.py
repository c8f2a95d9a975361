"""ONNX file to executable on one thread, beside another version of Weft.

python benchmarks/compile_time.py OTHER MODEL.onnx...

OTHER is a checkout of Weft, or a Python that has Weft installed.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path


def measure(path):
    """In a process of its own: the processor time from `import weft` to the executable."""
    start = time.process_time()
    import weft

    weft.compile(weft.frontends.from_onnx(path))
    return time.process_time() - start


def with_changed_weight(path, copy):
    """Save the model as `copy`, with other values in its largest float32 weight."""
    import onnx

    model = onnx.load(path)
    weights = [each for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT]
    weight = max(weights, key=lambda each: each.ByteSize())
    changed = onnx.numpy_helper.to_array(weight) * 1.0625
    weight.CopyFrom(onnx.numpy_helper.from_array(changed, weight.name))
    onnx.save(model, copy)
    return copy


def tiny_model(path):
    """Compiling it leaves Python's bytecode cached, which would else be timed for one version."""
    import onnx

    text = """<ir_version: 8, opset_import: ["": 17]>
    product (float[N, 8] x, float[8, 8] w) => (float[N, 8] y) { y = MatMul(x, w) }"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def launcher(version, folder):
    """The Python, and the variables, with which `import weft` gives a checkout or installation."""
    if not version.is_dir():
        return str(version), {}
    folder.mkdir()
    (folder / "weft").symlink_to(version.resolve())
    return sys.executable, {"PYTHONPATH": str(folder)}


def times(python, variables, paths):
    """The seconds for each of `paths` in turn, starting from an empty cache."""
    from harness import in_fresh_process

    with tempfile.TemporaryDirectory() as cache:
        options = {"environment": {**variables, "WEFT_CACHE_DIR": cache}, "python": python}
        return [
            in_fresh_process(__file__, "--measure", path, threads=1, **options)[0] for path in paths
        ]


def main():
    from harness import print_table

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", type=Path, help="a checkout of Weft, or a Python that has Weft")
    parser.add_argument("models", type=Path, nargs="+", help="ONNX files")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        versions = launcher(given.other, scratch / "other"), (sys.executable, {})
        for version in versions:
            times(*version, [tiny_model(scratch / "tiny.onnx")])
        for model in given.models:
            paths = model, with_changed_weight(model, scratch / "changed.onnx")
            (old_cold, old_changed), (cold, changed) = (times(*each, paths) for each in versions)
            ratios = cold / old_cold, changed / old_cold, changed / old_changed
            rows.append([model.stem, old_cold, old_changed, cold, changed, *ratios])
    means = [statistics.geometric_mean(row[column] for row in rows) for column in (-3, -2, -1)]
    rows.append(["geometric mean", *[""] * 4, *means])
    columns = ["model", "other: cold", "other: changed", "cold", "changed"]
    columns += ["cold / other's cold", "changed / other's cold", "changed / other's changed"]
    print_table("Seconds of processor time from file to executable", columns, rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main()
