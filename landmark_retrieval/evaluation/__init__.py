"""Scoring a benchmark.

`evaluator` starts from what is scored: `model_descriptors`, `given_descriptors` or `ranked_lists`. Descriptors become
rankings in `searching`. The one `scorer` turns rankings into `results`, with error bars from `statistics`.
Recognition has `guesses` in place of rankings, and is scored by `gap`.
"""
