"""A recipe for positions on London-686, before and after training on London's training photos."""

from eval.accuracy.london_models import TEST, TRAIN, fill_cache, sharing_cache, timed
from eval.accuracy.trained_models import parser
from eval.harness import record
from landmark_retrieval import Runtime, compare, evaluate, init, recipe, train


def main():
    options = parser(__doc__)
    options.add_argument("recipe", choices=["places", "places-vgg16"])
    arguments = options.parse_args()
    work, name = arguments.work, arguments.recipe
    config = sharing_cache(recipe(name), work)
    frozen = fill_cache(work, config)
    with timed(work, name) as rest:
        trained = train(TRAIN, out=work / name, config=config)

    def score(model):
        evaluation = evaluate("places", TEST, model=model, cache=work / "cache", runtime=Runtime(precision="auto"))
        print(model, evaluation.recall, flush=True)
        return evaluation

    after = score(trained.model)
    before = score(init(TRAIN.with_suffix(""), out=work / f"init-{name}", config=config).model)
    gain = compare(before, after).differences[0]
    rows = {
        label: {"recall": each.recall, "interval": each.results[0].settings["all"].interval, "held_out": held_out}
        for label, each, held_out in [
            ("start", before, trained.validation[0]),
            ("trained", after, trained.validation[trained.kept_step]),
        ]
    }
    seconds = {"frozen_stages": frozen, "the_rest": rest}
    result = {"recipe": name, "rows": rows, "gain": gain.difference, "paired_interval": gain.interval}
    record(f"london_{name.replace('-', '_')}", result | {"seconds": seconds})


if __name__ == "__main__":
    main()
