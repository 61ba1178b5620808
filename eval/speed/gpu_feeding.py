"""How the default model would feed a GPU: batch sizes, host waits and attention plans, counted on the meta device."""

from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from eval.harness import record
from landmark_retrieval import Describer, Model, Runtime, recipe
from landmark_retrieval.models.orientation import Upright

# How many photos of each set have each shape at 448 px: 14-px patches across, × patches down.
SHAPES = {
    "Oxford-845": """32x24:329 24x32:300 32x21:70 21x32:65 23x32:11 22x32:11 32x22:10 32x23:5 26x32:5 32x20:5 19x32:4
        25x32:4 32x32:3 32x18:3 27x32:3 20x32:2 32x26:2 32x8:2 32x10:2 32x25:2 32x30:1 29x32:1 32x16:1 32x28:1 32x11:1
        32x27:1 18x32:1""",
    "landmarks": """32x21:251 32x24:247 24x32:94 32x18:78 21x32:62 32x32:34 32x23:29 32x17:26 32x20:24 20x32:18
        32x16:16 32x22:14 23x32:13 32x26:10 32x14:9 32x19:9 26x32:9 32x15:8 22x32:6 32x27:4 32x11:4 29x32:4 25x32:4
        32x12:3 32x25:3 30x32:2 32x29:2 17x32:2 18x32:2 32x30:2 32x10:1 32x13:1 31x32:1 32x8:1 32x9:1 28x32:1
        16x32:1""",
}


class Waits(TorchDispatchMode):
    """Counts the times that the host reads from the device after giving it new work. What it reads is zeros."""

    count, busy = 0, False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        on_device = any(isinstance(each, torch.Tensor) and each.is_meta for each in args)
        is_copy = func is torch.ops.aten._to_copy.default and kwargs.get("device") == torch.device("cpu")
        if on_device and (is_copy or func is torch.ops.aten._local_scalar_dense.default):
            self.count, self.busy = self.count + self.busy, False
            return torch.zeros(args[0].shape, dtype=args[0].dtype) if is_copy else 0
        self.busy |= on_device
        return func(*args, **kwargs)


class Work(TorchFunctionMode):
    """Notes each batch's size, and each attention's shape with whether cuDNN could have taken it."""

    def __init__(self):
        super().__init__()
        self.batches, self.attentions = [], []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is F.conv2d:
            self.batches.append(len(args[0]))
        if func is F.scaled_dot_product_attention:
            self.attentions.append((args[0].shape, torch.backends.cuda.cudnn_sdp_enabled()))
        return func(*args, **kwargs or {})


def count_feeding(shapes, backbone=None):
    config = recipe("balanced")
    if backbone:  # a small one with 16-px patches
        small = {"model.backbone": backbone, "model.backbone_options": {"depth": 2}, "image.sizes": [32 * 16]}
        config = recipe(config, small)
    model = Model(config.model, config.image)
    model.upright = Upright(torch.zeros(3, 3 * model.backbone.dim), torch.zeros(3))
    counted = (map(int, entry.replace("x", ":").split(":")) for entry in shapes.split())
    photos = [np.zeros((down, across), np.uint8) for across, down, count in counted for _ in range(count)]
    np.random.default_rng(0).shuffle(photos)
    with mock.patch("landmark_retrieval.inference.describer.find_device", return_value=torch.device("meta")):
        describer = Describer(model, Runtime())
    with Waits() as waits, Work() as work:
        described = len(describer.describe(photos))
    return {
        "photos": described,
        "mean_batch": float(np.mean(work.batches)),
        "host_waits": waits.count,
        "attention_calls": len(work.attentions),
        "attention_plans": len({shape for shape, with_cudnn in work.attentions if with_cudnn}),
    }


if __name__ == "__main__":
    record("gpu_feeding", {name: count_feeding(shapes) for name, shapes in SHAPES.items()})
