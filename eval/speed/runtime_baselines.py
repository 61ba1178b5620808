"""A network on ONNX Runtime and on OpenVINO, in floats and in int8, each at its best for many photos.

Each gets a graph for the one shape of the photos, and a stream of single photos for each core.
"""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from landmark_retrieval.inference.precisions import cpu_has_bfloat16
from landmark_retrieval.threads import cores

Network = Callable[[np.ndarray], np.ndarray]
"""From (1, 3, H, W) normalised pixels to a (1, D) descriptor. Threads may share it."""


def export(network: torch.nn.Module, example: np.ndarray, path: Path) -> None:
    options = {"input_names": ["pixels"], "external_data": False, "verbose": False}
    torch.onnx.export(network.eval(), (torch.from_numpy(example),), path, **options)


def on_onnx_runtime(graph: Path, samples: list[np.ndarray], is_transformer: bool) -> Iterator[tuple[str, Network]]:
    """Its guide has dynamic quantisation for transformers, static for convolutions, and 7 bits for any CPU."""
    import onnxruntime
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = iter([{"pixels": each} for each in samples])

        def get_next(self):
            return next(self.feeds, None)

    if not (rounded := graph.with_suffix(".int8.onnx")).exists():
        prepared, options = graph.with_suffix(".prepared.onnx"), {"per_channel": True, "reduce_range": True}
        quantization.quant_pre_process(graph, prepared, skip_symbolic_shape=True)
        if is_transformer:
            quantization.quantize_dynamic(prepared, rounded, ["MatMul", "Gemm"], **options)
        else:
            options |= {"op_types_to_quantize": ["Conv", "Relu", "MaxPool"]}
            quantization.quantize_static(
                prepared, rounded, Samples(), activation_type=quantization.QuantType.QUInt8, **options
            )
        prepared.unlink()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    for precision, path in ("float32", graph), ("int8", rounded):
        session = onnxruntime.InferenceSession(path, settings)
        yield precision, lambda pixels, session=session: session.run(None, {"pixels": pixels})[0]


def on_openvino(graph: Path, samples: list[np.ndarray], is_transformer: bool) -> Iterator[tuple[str, Network]]:
    """Its float is bfloat16 where the CPU has it. int8 is NNCF's."""
    import openvino

    core = openvino.Core()
    if not (rounded := graph.with_suffix(".int8.xml")).exists():
        import nncf

        model, options = core.read_model(graph), {"model_type": nncf.ModelType.TRANSFORMER}
        if not is_transformer:  # NetVLAD does not survive int8
            in_head = {op.get_type_name() for op in model.get_ops()} - {
                "Parameter",
                "Convolution",
                "Add",
                "Relu",
                "MaxPool",
            }
            options = {"ignored_scope": nncf.IgnoredScope(types=list(in_head), validate=False)}
        model = nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), **options)
        openvino.save_model(model, rounded, compress_to_fp16=False)
    settings = {"NUM_STREAMS": cores(), "INFERENCE_NUM_THREADS": cores(), "ENABLE_HYPER_THREADING": True}
    settings |= {} if cpu_has_bfloat16() else {"INFERENCE_PRECISION_HINT": "f32"}
    for path in graph, rounded:
        compiled, own = core.compile_model(path, "CPU", settings), threading.local()

        def run(pixels, compiled=compiled, own=own):
            if not hasattr(own, "request"):
                own.request = compiled.create_infer_request()
            own.request.start_async([pixels])
            own.request.wait()
            return own.request.get_output_tensor().data.copy()

        is_half = compiled.get_property("INFERENCE_PRECISION_HINT") == openvino.Type.bf16
        yield "int8" if path == rounded else "bfloat16" if is_half else "float32", run
