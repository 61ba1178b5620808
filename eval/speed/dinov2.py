"""The dinov2 recipe on Oxford's JPEGs, beside the few lines of timm that give the class token at the same size."""

from functools import partial

import numpy as np
import timm
import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

from eval.accuracy.trained_models import make, parser
from eval.harness import DATA, record, side_by_side
from landmark_retrieval import Describer, Runtime, load


@torch.inference_mode()
def plain(network, paths, size, autocast):
    """One photo at a time, as their shapes differ."""
    tokens = []
    for path in paths:
        image = Image.open(path).convert("RGB")
        sides = [round(side * size / max(image.size) / 14) * 14 for side in image.size]
        pixels = to_tensor(image.resize(sides, Image.Resampling.BILINEAR))
        with torch.autocast("cpu", enabled=autocast):
            tokens.append(network(normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))[None]).float())
    return torch.nn.functional.normalize(torch.cat(tokens)).numpy()


def main():
    model = load(make(parser(__doc__).parse_args().work, "init-dinov2").model)
    paths = sorted((DATA / "oxford/jpg").glob("*.jpg"))[::17][:48]
    network = timm.create_model(model.config.backbone, pretrained=True, dynamic_img_size=True).eval()
    describers = Describer(model), Describer(model, Runtime(precision="float32"))
    contenders = {f"ours, {describer.precision}": partial(describer.describe, paths) for describer in describers}
    for name, autocast in {"timm, autocast to bfloat16": True, "timm, float32": False}.items():
        contenders[name] = partial(plain, network, paths, model.image.sizes[0], autocast)
    tokens = np.stack([run()[:, -network.embed_dim :] for run in contenders.values()])
    cosines = (tokens * tokens[-1]).sum(axis=2) / np.linalg.norm(tokens, axis=2)
    assert cosines.mean(axis=1).min() > 0.98, f"the class tokens disagree: {cosines.mean(axis=1)}"
    rates = {name: len(paths) / seconds for name, seconds in side_by_side(contenders).items()}
    record("dinov2", {"photos": len(paths), "photos_per_second": rates})


if __name__ == "__main__":
    main()
