"""Re-ordering the head of a ranking with a built-in method or the user's own, for `evaluate` and `search` alike."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from landmark_retrieval import parts
from landmark_retrieval.config import Config, RerankConfig, recipe
from landmark_retrieval.config.checks import require
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike
from landmark_retrieval.ranking.rerank_methods import METHODS, Local

if TYPE_CHECKING:
    from landmark_retrieval.data.photos.reading import Photo, PhotoLike
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.ranking.local_matching import Agreement

Method = Callable[[np.ndarray, np.ndarray], Any]
"""From a (D,) query and its (M, D) candidates, best first, to their (M,) scores."""

_DEPTH = 400


def choose_rerank(
    rerank: str | None, rerank_options: Mapping[str, Any] | None, config: Config | PathLike | None
) -> RerankConfig | None:
    """The re-ranking that a command's three options ask for, if any. It is checked, so call this before long work.

    The recipe's `rerank:` section is the default. Its options belong to its method, and are dropped for another.
    """
    default = RerankConfig() if config is None else recipe(config).rerank
    name = default.name if rerank is None else rerank
    require(isinstance(rerank_options, Mapping | None), "--rerank_options takes a mapping, as {name: value, …}.")
    options = {**(default.options if default.name in (name, None) else {}), **(rerank_options or {})}
    if name in (None, "none"):
        require(not options, "The re-ranker's options have no effect without one. Name it with --rerank.")
        return None
    _build(chosen := RerankConfig(name, options))
    return chosen


class Reranked(NamedTuple):
    """The candidates' new `order`, the `scores` in that order, and the `agreements` of the first ones as given."""

    order: np.ndarray
    scores: np.ndarray
    agreements: "list[Agreement]"


class Reranker:
    """Re-orders each query's best `depth` results. Where `needs_photos`, it needs a describer and the photos."""

    def __init__(self, config: RerankConfig | str, describer: "Describer | None" = None) -> None:
        self.config = RerankConfig(config) if isinstance(config, str) else config
        self._method, self.depth = _build(self.config)
        if isinstance(self._method, Local):
            if describer is None:
                raise UserError(f"--rerank {self.config.name} looks at the photos again, so it needs a model.")
            from landmark_retrieval.ranking.local_matching import Matcher

            self.matcher = Matcher(describer)

    @staticmethod
    def needs_photos(config: RerankConfig | str) -> bool:
        method = parts.choose(config if isinstance(config, str) else str(config.name), METHODS, "rerank")
        return isinstance(method, type) and issubclass(method, Local)

    def __call__(
        self,
        query: np.ndarray,
        candidates: np.ndarray,
        query_photo: "PhotoLike | None" = None,
        photos: "Sequence[Photo]" = (),
    ) -> Reranked:
        """Given a (D,) query and its (M, D) candidates, best first."""
        scores, agreements = self._checked(self._method(query, candidates), len(candidates)), []
        if isinstance(self._method, Local):
            assert query_photo is not None
            agreements = self.matcher(query_photo, photos[: self._method.matched])
            local = np.pad([each.score for each in agreements], (0, len(scores) - len(agreements)))
            scores = self._method.joined(scores, candidates @ query, local)
        order = np.argsort(-scores, kind="stable")
        return Reranked(order, scores[order], agreements)

    def _checked(self, returned: Any, count: int) -> np.ndarray:
        rule = f"The re-ranker {self.config.name} must return one finite score for each of its {count} candidates"
        try:
            scores = np.asarray(returned).astype(np.float64, casting="same_kind")
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"{rule}, but returned a {type(returned).__name__} that is not such numbers.") from error
        require(scores.shape == (count,), f"{rule}, but returned the shape {scores.shape}.")
        require(np.isfinite(scores).all(), f"{rule}, but returned NaN or infinity.")
        return scores


def _build(config: RerankConfig) -> tuple[Method, int]:
    """The method with its options bound, and how many results it is given."""
    options, setting = dict(config.options), "rerank.options"
    depth = options.pop("depth", _DEPTH)
    require(type(depth) is int and depth >= 1, f"In {setting}, depth must be a whole number from 1, not {depth!r}.")
    method = parts.choose(str(config.name), METHODS, "rerank")
    require(callable(method), f"The re-ranker {config.name} must be a function of (query, candidates).")
    if not isinstance(method, type):
        # `build` checks the options against the function's signature, which `wraps` lends to the binder.
        bind = wraps(method)(lambda *_, **options: partial(method, **options))
        return parts.build(bind, setting, "query", "candidates", **options), depth
    built = parts.build(method, setting, **options)
    try:
        return msgspec.convert(options, method, strict=False) if config.name in METHODS else built, depth
    except msgspec.ValidationError as error:
        raise UserError(f"{setting} do not fit {config.name}: {error}.") from error
