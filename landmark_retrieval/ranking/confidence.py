"""The chance that a result shows the same place as its query: one rule for every model and store."""

import numpy as np

from landmark_retrieval.ranking.confidence_weights import BIAS, HIDDEN, HIDDEN_BIAS, OUTPUT
from landmark_retrieval.ranking.evidence import Evidence

_NO_EVIDENCE = 0.25
# Results this far behind the best are rare in the fit, and where the network liked one, it was right this often.
_FAR_BEHIND, _THEN_RIGHT = -1.5, 0.37
# On London's training photos the network is right up to a half, and above that too sure by this share.
_MONOTONOUS_EXCESS = 0.4
# Few true matches have class tokens less alike than this, and the log-odds fall this steeply below it.
_UNLIKE_TOKENS, _FALL = 0.4, 15
_HIDDEN = np.array(HIDDEN)
# For `local_terms`, as `python -m eval.accuracy.confidence_terms` fits them.
_LOCAL = 0.74, 2.22, 3.32
# The worse of the matched photos show how far features agree by chance. Above this, they too show the query's place.
_MOST_BY_CHANCE, _LEAST_AGREEMENT = 0.08, 0.01
_DISCOUNT = 0.3  # chosen on London's training photos


def confidence(evidence: Evidence) -> np.ndarray:
    """(R,) from 0 to 1."""
    if evidence.figures is None:
        chances = np.full(len(evidence.is_copy), _NO_EVIDENCE)
    else:
        odds = np.tanh(evidence.figures @ _HIDDEN + HIDDEN_BIAS) @ OUTPUT + BIAS
        # A head that was started from a few photos finds every stranger like the oddest of them. The token does not.
        chances = logistic(odds - _FALL * (_UNLIKE_TOKENS - evidence.token_cosines).clip(min=0))
        chances *= 1 - 0.5 ** (evidence.witnesses - 1)  # among a handful of photos, one may stand out by luck
        chances -= _MONOTONOUS_EXCESS * evidence.monotony * (chances - 0.5).clip(min=0)
        chances = np.where(evidence.figures[:, 0] <= _FAR_BEHIND, chances.clip(max=_THEN_RIGHT), chances)
    return np.where(evidence.is_copy, 1, chances)


def with_local_matches(chances: np.ndarray, ranks: np.ndarray, agreements: np.ndarray) -> np.ndarray:
    """The (R,) `chances` of the results at these `ranks` by cosine, given the local `agreements` of the first ranks."""
    matched, revised = (ranks < len(agreements)) & (chances < 1), chances.copy()
    revised[matched] = logistic(local_terms(chances[matched], ranks[matched], agreements) @ _LOCAL)
    return revised


def local_terms(chances: np.ndarray, ranks: np.ndarray, agreements: np.ndarray) -> np.ndarray:
    """(R, 3), whose weighted sum is the log-odds once local features have been matched.

    Any two streets agree somewhat, by their perspective alone. So an agreement counts for less where all are high.
    """
    agreements = agreements.clip(min=_LEAST_AGREEMENT)
    discounted = agreements[ranks] / min(np.quantile(agreements, 0.25), _MOST_BY_CHANCE) ** _DISCOUNT
    return np.column_stack([log_odds(chances), np.log(discounted), np.ones(len(chances))])


def logistic(odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-odds))


def log_odds(chances: np.ndarray) -> np.ndarray:
    chances = chances.clip(1e-6, 1 - 1e-6)
    return np.log(chances / (1 - chances))
