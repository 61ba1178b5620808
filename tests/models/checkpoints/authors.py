"""Small checkpoints in each project's layout, and the formula of each as its paper gives it."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision.models import resnet18, vgg

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@cache
def layers(name):
    """torchvision's network without its classifier. A VGG ends before its last ReLU."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if name == "resnet18":
            network = nn.Sequential(*list(resnet18().children())[:-2])
        else:
            network = vgg.make_layers(vgg.cfgs[{"vgg11": "A", "vgg16": "D"}[name]])[:-2]
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, nn.BatchNorm2d):
                layer.running_mean.normal_(0, 0.1)
                layer.running_var.uniform_(1, 2)
    return network.eval().requires_grad_(False)


def named(prefix, name):
    return {prefix + key: each for key, each in layers(name).state_dict().items()}


def normalised(image, mean=MEAN, std=STD):
    pixels = (np.asarray(image, np.float32) / 255 - mean) / std
    return torch.from_numpy(pixels).float().permute(2, 0, 1)[None]


def unit(vector):
    return vector / vector.norm()


def vlad(features, weight, bias, centroids):
    """(K, D): each cluster's weighted sum of residuals."""
    vectors = F.normalize(features[0].flatten(1).T, dim=1)
    shares = (vectors @ weight.T + bias).softmax(dim=1)
    rows = [unit((shares[:, [k]] * (vectors - centroid)).sum(dim=0)) for k, centroid in enumerate(centroids)]
    return unit(torch.stack(rows))


def gem(features, p):
    return features[0].clamp(min=1e-6).pow(p).mean(dim=(1, 2)).pow(1 / p)


def cosplace(backbone="resnet18"):
    head = {"1.p": torch.tensor([2.6]), "3.weight": random(24, 512), "3.bias": random(24) / 20}
    return named("backbone.", backbone) | {f"aggregation.{name}": each for name, each in head.items()}


def cirtorch(backbone="resnet18", pooling="gem", whitening=False, **meta):
    # Checkpoints of torch 0.4.0 and before have no counters in their batch norms.
    state = {name: each for name, each in named("features.", backbone).items() if "tracked" not in name}
    state |= {"pool.p": torch.tensor([2.7])} if pooling == "gem" else {}
    state |= {"whiten.weight": random(512, 512), "whiten.bias": random(512) / 2} if whitening else {}
    usual = {"architecture": backbone, "pooling": pooling, "whitening": whitening, "mean": MEAN, "std": STD}
    return {"meta": usual | meta, "state_dict": state, "min_loss": np.float64(0.25)}


def photo(path, size, seed=0, **options):
    """Write a JPEG with shapes at several scales."""
    rng = np.random.default_rng(seed)
    planes = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize(size) for n in (3, 12, 48)]
    Image.fromarray(np.mean(planes, axis=0).astype(np.uint8)).save(path, quality=95, **options)
    return path
