"""timm's plain ResNets, which have an int8 form on x86 CPUs."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from landmark_retrieval.config import Precision
from landmark_retrieval.data.synthetic_facades import sample_facades
from landmark_retrieval.inference.precisions import is_x86
from landmark_retrieval.models.backbones.backbone import Stages
from landmark_retrieval.models.backbones.calibration import CalibratedBackbone
from landmark_retrieval.models.backbones.resnet_int8 import Int8ResNet, tap_channels, taps
from landmark_retrieval.models.backbones.timm_networks import FeatureNetwork

_PLAIN_LAYERS = nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.Identity, BasicBlock, Bottleneck
# Patterns drive the first stages twice as hard as photos do, and covering all of that would cost photos precision.
_PATTERN_SHARE = 0.6
_TRIAL_SIZE, _LEAST_COSINE = 288, 0.99


class ResNet(FeatureNetwork, CalibratedBackbone):
    """Its `ranges` are the peaks of every ReLU's channels, their means, and the cosine that int8 kept in a trial.

    The trial is needed because int8 costs some weights five times as much as others of the same architecture.
    """

    needs_whole_strides = False
    batch_size = 128  # its activations take less than half of VGG's memory

    def __init__(self, network: Any, under_gem: bool) -> None:
        super().__init__(network)
        self._under_gem = under_gem
        self.expect_ranges(2 * sum(tap_channels(self)) + 1)

    @staticmethod
    def fits(network: Any) -> bool:
        """Whether it has the original stem and blocks, of any width and depth, and no groups or dilation."""
        layers = [layer for child in network.children() for layer in child.modules()]
        shortcuts = (layer.downsample for layer in layers if getattr(layer, "downsample", None))
        return (
            all(type(layer) in _PLAIN_LAYERS for layer in layers)
            and all((each.groups, each.dilation) == (1, (1, 1)) for each in layers if isinstance(each, nn.Conv2d))
            and (type(network.conv1), type(network.maxpool)) == (nn.Conv2d, nn.MaxPool2d)
            and all(shortcut[0].kernel_size == (1, 1) for shortcut in shortcuts)
        )

    def int8_is_close(self) -> bool:
        """The trial speaks for GeM alone: NetVLAD averages less of the rounding away, and loses twice as much."""
        return self._under_gem and bool(self.current_ranges()[-1] >= _LEAST_COSINE)

    def fast_form(self, precision: Precision, backend: str) -> Stages:
        if precision == "int8":
            return Int8ResNet(self, *self.current_ranges()[:-1].chunk(2))
        return super().fast_form(precision, backend)

    def measure(self, photos: list[Tensor], patterns: list[Tensor]) -> Tensor:
        def statistics(pixels: Tensor) -> Tensor:
            by_tap = [torch.stack([x.amax(dim=(0, 2, 3)), x.mean(dim=(0, 2, 3))]) for x in taps(self, pixels)]
            return torch.cat(by_tap, dim=1).float().cpu()

        scenes = self.batches(sample_facades(8, size=_TRIAL_SIZE))
        photos = photos or scenes[:2]
        usual, extreme = (torch.stack([*map(statistics, group)]) for group in (photos, patterns))
        peaks, means = torch.cat([usual[:, 0], _PATTERN_SHARE * extreme[:, 0]]).amax(dim=0), usual[:, 1].mean(dim=0)
        cosine = self._trial(Int8ResNet(self, peaks, means), photos + scenes[4:]) if is_x86(peaks.device) else 0
        return torch.cat([peaks, means, torch.tensor([cosine])]).to(self.mean.device)

    def _trial(self, int8: Stages, photos: list[Tensor]) -> float:
        """The mean cosine to float32 of centred GeM descriptors: whitening keeps only what tells photos apart."""

        def pooled(features: Tensor) -> Tensor:
            return F.normalize(features.float().cpu().pow(3).mean(dim=(2, 3)).pow(1 / 3))

        # At one size, or the sizes alone would tell them apart.
        photos = [F.interpolate(pixels.cpu(), (_TRIAL_SIZE, _TRIAL_SIZE), mode="bilinear") for pixels in photos]
        exact = torch.cat([pooled(self(pixels.to(self.mean.device))) for pixels in photos])
        fast = torch.cat([pooled(int8(pixels)) for pixels in photos])
        return float(F.cosine_similarity(exact - exact.mean(dim=0), fast - exact.mean(dim=0)).mean().nan_to_num())
