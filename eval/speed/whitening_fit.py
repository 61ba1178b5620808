"""Fitting PCA on generated descriptors: beside scikit-learn, or alone for its peak memory."""

import argparse
import resource

import numpy as np
import torch

from eval.harness import record, side_by_side
from landmark_retrieval.models.pca import principal_components


def generate(count, length):
    """Float16 rows whose variances fall as 1 / rank, as those of NetVLAD descriptors roughly do."""
    generator, rows = torch.Generator().manual_seed(0), torch.empty(count, length, dtype=torch.float16)
    scales = torch.arange(1, length + 1) ** -0.5
    for block in rows.split(1000):
        mixed = torch.fft.fft(torch.randn(block.shape, generator=generator) * scales, norm="ortho")
        block.copy_((mixed.real - mixed.imag) / 3)  # the Hartley transform: a rotation that hides the axes
    return rows


def explained(rows, directions):
    """The share of variance that `directions` hold, measured the same way for both sides."""
    mean = sum(block.float().sum(0) for block in rows.split(1000)) / len(rows)
    centred = (block - mean for block in rows.split(1000))
    kept, whole = np.sum([(float((x @ directions.T).square().sum()), float(x.square().sum())) for x in centred], axis=0)
    return kept / whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--length", type=int, default=32_768)
    parser.add_argument("--dim", type=int, default=2048)
    parser.add_argument("--alone", action="store_true", help="leave scikit-learn out, and record peak memory")
    arguments = parser.parse_args()
    rows, found = generate(arguments.count, arguments.length), {}
    contenders = {"ours": lambda: found.update(ours=principal_components(rows, arguments.dim, rows.device)[1])}
    if not arguments.alone:
        from sklearn.decomposition import PCA

        # Its other solvers need a full SVD, a D × D matrix, or one Lanczos vector at a time.
        pca, wide = PCA(arguments.dim, svd_solver="randomized", random_state=0), rows.float().numpy()
        contenders["scikit-learn"] = lambda: found.update({"scikit-learn": torch.tensor(pca.fit(wide).components_)})
    result = {**vars(arguments), "seconds": side_by_side(contenders, repeats=1)}
    if arguments.alone:
        record("whitening_memory", {**result, "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6})
    else:
        variance = {name: explained(rows, directions) for name, directions in found.items()}
        assert variance["ours"] > variance["scikit-learn"] - 1e-3, variance
        record("whitening", {**result, "explained_variance": variance})


if __name__ == "__main__":
    main()
