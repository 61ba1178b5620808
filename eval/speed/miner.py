"""Choosing triplets in a described pool: our miner against a Python loop over the rankings."""

import argparse

import numpy as np
import torch
import torch.nn.functional as F

from eval.harness import record, side_by_side
from landmark_retrieval.config import MiningConfig
from landmark_retrieval.training.mining import RankMiner


def loop_triplets(similarities, labels, config, seed):
    """The algorithm word for word, as (anchor, positive, negative, is hard). Only anchors that are tried rank."""
    rng = np.random.default_rng(seed)
    turns = rng.permutation(len(labels))
    coins = rng.random(len(labels)) < {"both": 0.5, "hard": 0, "semi-hard": 1}[config.kind]
    labels, done, triplets = labels.tolist(), set(), []
    for anchor in np.argsort(turns).tolist():
        label = labels[anchor]
        if label in done:
            continue
        ranking = np.argsort(-similarities[anchor], kind="stable").tolist()
        ranking.remove(anchor)
        j = next((rank for rank, photo in enumerate(ranking) if labels[photo] != label), None)
        if j is None:
            continue
        if j > 0 and coins[anchor]:
            triplets.append((anchor, ranking[j - 1], ranking[j], False))
            done.add(label)
        elif config.kind != "semi-hard":
            for photo in ranking[j + 1 : j + config.gap]:
                if labels[photo] == label:
                    triplets.append((anchor, photo, ranking[j], True))
                    done.add(label)
                    break
    return triplets


def mined_triplets(miner, descriptors, labels):
    columns = [column.tolist() for column in miner(descriptors, torch.from_numpy(labels))]
    return list(zip(*columns, miner.hard.tolist(), strict=True))


def described_pool(classes, dim):
    """Four photos a class, noisy enough that about half of the classes give a triplet, as in the paper."""
    generator = torch.Generator().manual_seed(0)
    latent = torch.randn(classes, 64, generator=generator).repeat_interleave(4, dim=0)
    latent += 2.6 * torch.randn(latent.shape, generator=generator)
    descriptors = F.normalize(latent @ torch.randn(64, dim, generator=generator), dim=1)
    return descriptors, np.arange(classes).repeat(4)


class _GivenSimilarities(RankMiner):
    """The miner on a ready matrix, to time the choice apart from the products."""

    def _scores(self, embeddings, anchors):
        return embeddings.numpy()[anchors]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=512)
    parser.add_argument("--dim", type=int, default=32_768)
    options, config = parser.parse_args(), MiningConfig()
    descriptors, labels = described_pool(options.classes, options.dim)
    similarities = descriptors @ descriptors.T
    choice = {
        "loop": lambda: loop_triplets(similarities.numpy(), labels, config, 0),
        "ours": lambda: mined_triplets(_GivenSimilarities(config), similarities, labels),
    }
    with_products = {
        "loop": lambda: loop_triplets((descriptors @ descriptors.T).numpy(), labels, config, 0),
        "ours": lambda: mined_triplets(RankMiner(config), descriptors, labels),
    }
    triplets = choice["ours"]()
    assert triplets == choice["loop"]()
    result = {"pool": len(labels), "dim": options.dim, "triplets": len(triplets)}
    for name, contenders, repeats in (("choice", choice, 9), ("with_products", with_products, 3)):
        seconds = side_by_side(contenders, repeats)
        result[name] = {"seconds": seconds, "speedup": seconds["loop"] / seconds["ours"]}
    record("mining", result)


if __name__ == "__main__":
    main()
