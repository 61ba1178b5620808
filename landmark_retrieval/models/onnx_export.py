"""A model as an ONNX graph with free batch and photo size."""

import json
import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from landmark_retrieval.errors import UserError
from landmark_retrieval.models.model import Model
from landmark_retrieval.outputs import BLANK_SIGNATURE


def write_onnx(model: Model, path: Path) -> None:
    """Write `model.forward`: `pixels`, (B, 3, H, W) RGB from 0 to 1, to (B, dim) `descriptors`.

    Resizing is left to the caller, so the settings for it go into the metadata. Weights of more than 1.5 GB
    go into a second file, whose name is that of `path` and `.data`.
    """
    if find_spec("onnxscript") is None:
        raise UserError("ONNX export needs two more packages: pip install onnx onnxscript.")
    from onnx.serialization import registry

    if registry.get_format_from_file_extension(path.suffix) not in (None, "protobuf"):
        raise UserError(f"ONNX takes a {path.suffix} file for text. Give --out a name that ends in .onnx.")
    stride, window = model.backbone.stride, model.head.window
    # Above 1, which torch.export would take for a constant.
    example = torch.zeros(2, 3, stride * (window + 4), stride * (window + 5))
    free = torch.export.Dim.DYNAMIC
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                model.eval(),
                (example,),
                input_names=["pixels"],
                output_names=["descriptors"],
                dynamic_shapes=[{0: free, 2: free, 3: free}],
                opset_version=18,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"{model.config.backbone} cannot be exported with a free photo size: {error}") from error
    assert program is not None
    shape = program.model.graph.inputs[0].shape
    assert shape is not None
    if any(shape.is_static(axis) for axis in (0, 2, 3)):
        raise UserError(f"{model.config.backbone} takes one photo size only, so it cannot be exported.")
    _require_same_at_other_sizes(model, program)
    program.rename_axes({str(shape[0]): "batch", str(shape[2]): "height", str(shape[3]): "width"})
    settings = {**asdict(model.image), **asdict(model.views), "stride": stride, "smallest": stride * window}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in settings.items()})
    program.model.doc_string = BLANK_SIGNATURE.decode()
    program.save(path, external_data=False)


@torch.no_grad()
def _require_same_at_other_sizes(model: Model, program: Any) -> None:
    """Tracing takes one side of each branch on a size, so code that is not ours may hold at some sizes only."""
    if model.is_built_in:
        return
    from onnx.reference import ReferenceEvaluator

    graph, stride, window = ReferenceEvaluator(program.model_proto), model.backbone.stride, model.head.window
    for more in 0, 1:
        size = (side := max(stride, 16)) * (window + 1 + more), side * (window + 2 + more)
        pixels = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
        try:
            (found,) = graph.run(None, {"pixels": pixels.numpy()})
            agrees = float((torch.from_numpy(found) * model(pixels)).sum()) > 0.999
        except NotImplementedError:  # ONNX's own evaluator lacks a few operators
            return
        except (ValueError, RuntimeError, TypeError, IndexError):
            agrees = False
        if not agrees:
            raise UserError(
                f"This model cannot be exported: its graph would give other descriptors at {size[1]} × {size[0]} px. "
                "Its head or backbone probably branches on the map's size, as tensor_split and adaptive pooling do."
            )
