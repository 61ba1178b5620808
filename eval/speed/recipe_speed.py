"""How fast each recipe describes Oxford's 1,024-px JPEGs, in `--precision auto`."""

from functools import partial

from eval.accuracy.trained_models import make, parser
from eval.harness import DATA, record, side_by_side
from landmark_retrieval import Describer, load
from landmark_retrieval.config import ImageConfig

MODELS = {
    "`paper` and `quick`": ("init-quick", None),
    "… at 224 + 336 + 504 px": ("init-quick", (224, 336, 504)),
    "`vgg16-best`": ("init-vgg16-best", None),
    "`dinov2`": ("init-dinov2", None),
}


def main():
    work, photos = parser(__doc__).parse_args().work, sorted((DATA / "oxford/jpg").glob("*.jpg"))[::35][:24]
    contenders, dims = {}, {}
    for label, (name, sizes) in MODELS.items():
        model = load(make(work, name).model)
        model.image = ImageConfig(sizes or model.image.sizes, model.image.resize)
        contenders[label], dims[label] = partial(Describer(model).describe, photos), model.dim
    rates = {label: len(photos) / seconds for label, seconds in side_by_side(contenders).items()}
    record(
        "recipe_speed", {"models": {label: {"dim": dims[label], "photos_per_second": rates[label]} for label in rates}}
    )


if __name__ == "__main__":
    main()
