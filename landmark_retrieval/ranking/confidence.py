"""The chance that a result shows the same place as its query: one rule for every model and store."""

import numpy as np

from landmark_retrieval.ranking.confidence_weights import BIAS, HIDDEN, HIDDEN_BIAS, OUTPUT
from landmark_retrieval.ranking.evidence import FIGURES, Evidence

_NO_EVIDENCE = 0.25
# Results this far behind the best are rare in the fit, and where the network liked one, it was right this often.
_FAR_BEHIND, _THEN_RIGHT = -1.5, 0.37
# Among mixed photos, another scene of the query's kind stands out as a match does, but lies further off. So the most
# that descriptors give falls with the distance. On landmarks, nine in ten of the default's matches lie within 0.42.
_DISTANCES, _CEILINGS = (0.3, 0.42, 0.6), (1, 0.9, 0.7)
_HIDDEN = np.array(HIDDEN)
# For `local_terms`, as `python -m eval.accuracy.confidence_terms` fits them.
_LOCAL = 0.79, 1.7, 5.21


def confidence(evidence: Evidence, agreements: np.ndarray | None = None) -> np.ndarray:
    """(R,) from 0 to 1. `agreements` are the results' scores from local matching, or NaN where there was none."""
    if evidence.figures is None:
        chances = np.full(len(evidence.is_copy), _NO_EVIDENCE)
    else:
        chances = logistic(np.tanh(evidence.figures @ _HIDDEN + HIDDEN_BIAS) @ OUTPUT + BIAS)
        chances *= 1 - 0.5 ** (evidence.witnesses - 1)  # among a handful of photos, one may stand out by luck
        chances = np.where(evidence.figures[:, 0] <= _FAR_BEHIND, chances.clip(max=_THEN_RIGHT), chances)
        ceilings = np.interp(np.exp(evidence.figures[:, FIGURES.index("distance")]), _DISTANCES, _CEILINGS)
        chances = np.minimum(chances, 0.5 + (chances - 0.5).clip(min=0) * (2 * ceilings - 1))
    if agreements is not None:
        chances = np.where(np.isnan(agreements), chances, logistic(local_terms(chances, agreements) @ _LOCAL))
    return np.where(evidence.is_copy, 1, chances)


def local_terms(chances: np.ndarray, agreements: np.ndarray) -> np.ndarray:
    """(R, 3), whose weighted sum is the log-odds once local features have been matched."""
    return np.column_stack([log_odds(chances), np.log(agreements.clip(min=0.01)), np.ones(len(chances))])


def logistic(odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-odds))


def log_odds(chances: np.ndarray) -> np.ndarray:
    chances = chances.clip(1e-6, 1 - 1e-6)
    return np.log(chances / (1 - chances))
