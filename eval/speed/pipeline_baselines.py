"""The plain pipeline that a competent user writes: a DataLoader, Pillow, eager VGG16 and the eager head."""

from pathlib import Path

import numpy as np
import torch
import torchvision
from landmark_kernels.reference import local_vectors
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from eval.speed.head_baselines import eager_head
from landmark_retrieval import Model
from landmark_retrieval.config import ImageConfig, ModelConfig
from landmark_retrieval.data.synthetic_facades import draw_building, photograph
from landmark_retrieval.training.initialisation import calibrate


class PlainModel(nn.Module):
    """torchvision's VGG16 and NetVLAD, with the weights of one of our models."""

    def __init__(self, ours):
        super().__init__()
        layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])[:-2]
        for plain, source in zip(layers.parameters(), ours.backbone.parameters(), strict=True):
            plain.data.copy_(source)
        self.features = layers
        for name in ("weight", "bias", "centroids"):
            setattr(self, name, nn.Parameter(getattr(ours.head.netvlad, name).detach().cpu().clone()))

    def forward(self, images):
        return eager_head(self.features(images), self.weight, self.bias, self.centroids)


class _Photos(Dataset):
    def __init__(self, paths, size):
        self.paths = paths
        self.transform = transforms.Compose(
            [
                transforms.Resize((size, size)),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def plain_loader(paths, batch_size, workers, size=336):
    """Normalised (B, 3, size, size) batches, in order."""
    return DataLoader(_Photos(paths, size), batch_size, num_workers=workers, pin_memory=torch.cuda.is_available())


def write_jpegs(folder: Path, classes: int, each: int) -> list[Path]:
    """Synthetic 1,024 × 768 JPEGs of about 250 kB in a folder per class. Beyond 32 classes they are links."""
    paths = []
    for label in range(classes):
        rng = np.random.default_rng(label)
        building = draw_building(rng) if label < 32 else None
        (folder / f"{label:04}").mkdir(parents=True)
        for view in range(each):
            paths.append(path := folder / f"{label:04}" / f"{view}.jpg")
            if building is None:
                path.hardlink_to(folder / f"{label % 32:04}" / path.name)
            else:
                grain = rng.integers(-8, 9, (768, 1024, 1))
                pixels = np.asarray(photograph(building, rng).resize((1024, 768))) + grain
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def seeded_model(photo: Path):
    """VGG16 with seeded random weights and centroids taken from one photo: no network and no faiss needed."""
    torch.manual_seed(0)
    model = Model(ModelConfig(), ImageConfig()).eval()
    calibrate(model, [photo])
    with torch.no_grad():
        pixels = torch.from_numpy(model.read(photo).pixels[0])[None].permute(0, 3, 1, 2)
        vectors = local_vectors(model.backbone(pixels), model.config.pools)[0]
    model.head.netvlad.start_from(0.9 * vectors[torch.randperm(len(vectors))[: model.config.clusters]])
    return model
