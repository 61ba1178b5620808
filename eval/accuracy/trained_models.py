"""The models that the accuracy benchmarks score, made once in a work folder from the landmarks set."""

import argparse
from pathlib import Path

from eval.harness import DATA
from landmark_retrieval import Runtime, evaluate, init, recipe, train

BENCHMARKS = ["oxford5k", "holidays"]
CLASS_TOKEN = {"model.head": "token", "init.upright": False}
MODELS = {
    "init-quick": (init, "quick", {}),
    "train-quick": (train, "quick", {}),
    "init-vgg16-best": (init, "vgg16-best", {}),
    "train-vgg16-best": (train, "vgg16-best", {}),
    "init-resnet50": (init, "quick", {"model.backbone": "resnet50.tv_in1k", "model.head": "gem"}),
    "token-448": (init, "dinov2", CLASS_TOKEN),
    "token-upright": (init, "dinov2", CLASS_TOKEN | {"init.upright": True}),
    "init-dinov2": (init, "dinov2", {}),
    "train-dinov2": (train, "dinov2", {}),
}


def parser(description: str) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--work", type=Path, default=Path("build/accuracy"), help="keeps models and descriptors")
    return result


def make(work: Path, name: str):
    """What `init` or `train` returns. A finished one is not made again."""
    command, config, changes = MODELS[name]
    return command(
        DATA / "landmarks", out=work / name, config=recipe(config, changes | {"train.cache": work / "frozen"})
    )


def score(model: Path, cache: Path, precision: str = "auto", **options):
    """The evaluation on Oxford-845 and Holidays-402."""
    runtime = Runtime(precision=precision)
    return evaluate(BENCHMARKS, DATA, model=model, subset=True, cache=cache, runtime=runtime, **options)
