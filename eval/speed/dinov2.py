"""The dinov2 recipe on a CPU, from JPEG files to stored descriptors, beside timm giving only the class token."""

import argparse

from eval.harness import record
from eval.speed.extraction import add_cpu_options, compare_on_cpu
from eval.speed.seeded_inputs import seeded_model
from landmark_retrieval import Runtime, recipe


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_cpu_options(parser)
    parser.add_argument("--size", type=int, default=448)
    given = parser.parse_args()
    config = recipe("dinov2", {"image.sizes": [given.size], "init.photos": 32})
    model = seeded_model(given.photos, config, Runtime("cpu"))
    record("dinov2", compare_on_cpu(model, given.photos, given.count, given.repeats, given.compiler))


if __name__ == "__main__":
    main()
