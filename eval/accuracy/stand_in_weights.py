"""Weights in place of published ones: ImageNet's backbones, with centroids and whitening fitted to real photos."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from landmark_kernels import reference
from PIL import Image
from torch import Tensor, nn
from torchvision.models import get_model
from torchvision.transforms.functional import normalize, to_tensor

from landmark_retrieval.models.kmeans import kmeans
from landmark_retrieval.models.pca import principal_components

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_WINDOWS, _NETVLAD_DIM = 2400, 1024


class StandIns:
    """Fitted to `photos`. Without any, centroids and whitening are only seeded, which is enough for timing."""

    def __init__(self, photos: list[Path], pretrained: bool = True) -> None:
        self.photos, self.pretrained = photos, pretrained
        self._maps, self.netvlad = cache(self._maps), cache(self.netvlad)
        self.netvlad_whitening = cache(self.netvlad_whitening)

    def network(self, name: str) -> nn.Module:
        torch.manual_seed(0)
        network = get_model(name)
        if self.pretrained:
            network.load_state_dict(timm.create_model(f"{name}.tv_in1k", pretrained=True).state_dict(), strict=False)
        return network.eval().requires_grad_(False)

    def netvlad(self, with_bias: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The assignment's weight and bias, and 64 centroids. The nearest centroid outweighs the next by 100."""
        maps = self._maps("vgg16") if self.photos else torch.randn(4, 512, 8, 8)
        vectors = reference.local_vectors(maps, (1,)).flatten(0, 1)
        centroids = kmeans(vectors, 64, 0)
        weight = 2 * centroids if with_bias else F.normalize(centroids, dim=1)
        bias = -centroids.square().sum(dim=1) * with_bias
        first, second = (vectors @ weight.T + bias).topk(2).values.T
        alpha = torch.tensor(100).log() / (first - second).mean()
        return alpha * weight, alpha * bias, centroids

    def netvlad_whitening(self, with_bias: bool) -> tuple[Tensor, Tensor]:
        """A linear layer's weight and bias."""
        if not self.photos:
            return torch.randn(4096, 64 * 512), torch.zeros(4096)
        layer = self.netvlad(with_bias)
        mean, projection = self.whitening("vgg16", lambda cells: reference.netvlad(cells, *layer, (1,)), _NETVLAD_DIM)
        return projection, -projection @ mean

    def whitening(self, backbone: str, pool: Callable[[Tensor], Tensor], dim: int = 2048) -> tuple[Tensor, Tensor]:
        """The mean and projection of a PCA whitening. Windows of the feature maps stand in for more photos.

        So small a sample makes the weakest directions too weak, so a tenth of the mean variance is added to each.
        """
        if not self.photos:
            return torch.zeros(dim), torch.eye(dim)
        maps, generator, rows = self._maps(backbone), torch.Generator().manual_seed(0), []
        height, width = (side // 2 for side in maps.shape[2:])
        for _ in range(_WINDOWS // len(maps)):
            top, left = (int(torch.randint(side + 1, (), generator=generator)) for side in (height, width))
            rows.append(pool(maps[:, :, top : top + height, left : left + width]))
        sample = torch.cat(rows)
        mean, directions, variances = principal_components(sample, min(dim, sample.shape[1]), sample.device)
        return mean, directions / (variances + variances.mean() / 10).sqrt()[:, None]

    def _maps(self, backbone: str) -> Tensor:
        network = self.network(backbone)
        layers = network.features[:-2] if backbone == "vgg16" else nn.Sequential(*list(network.children())[:-2])
        size = (320, 256) if backbone == "vgg16" else (512, 384)
        pixels = (normalize(to_tensor(Image.open(path).convert("RGB").resize(size)), MEAN, STD) for path in self.photos)
        return torch.cat([layers(each[None]) for each in pixels])
