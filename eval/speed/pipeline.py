"""The paper's model on a CPU, from JPEG files to stored descriptors, beside the plain pipeline."""

import argparse
import os

import torch._inductor.config

from eval.harness import record
from eval.speed.extraction import add_cpu_options, compare_on_cpu
from eval.speed.seeded_inputs import seeded_model, seeded_recipe
from landmark_retrieval import Runtime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_cpu_options(parser)
    parser.add_argument("--size", type=int, default=336)
    given = parser.parse_args()
    torch._inductor.config.freezing = True  # lets torch.compile pack the weights for oneDNN once
    config = seeded_recipe("paper", tiny=False, changes={"image.sizes": [given.size], "init.photos": 8})
    model = seeded_model(given.photos, config, Runtime("cpu"))
    result = compare_on_cpu(model, given.photos, given.count, given.repeats, given.compiler)
    record(f"pipeline_{os.environ.get('ONEDNN_MAX_CPU_ISA', 'cpu').lower()}", result)


if __name__ == "__main__":
    main()
