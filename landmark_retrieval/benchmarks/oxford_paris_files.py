"""Where the photos and labels of Oxford and Paris are published."""

from landmark_retrieval.data.downloads.data_set import DataSet, Edition, Source

_OXFORD = (
    "https://thor.robots.ox.ac.uk/datasets/oxford-buildings",
    "https://thor.robots.ox.ac.uk/oxbuildings",
    "https://www.robots.ox.ac.uk/~vgg/data/oxbuildings",
)
_PARIS = (
    "https://thor.robots.ox.ac.uk/datasets/paris-buildings",
    "https://thor.robots.ox.ac.uk/parisbuildings",
    "https://www.robots.ox.ac.uk/~vgg/data/parisbuildings",
)
# Kaggle's client names a zip after its data set. A browser saves each as archive.zip.
_KAGGLE = "oxbuildings", "roxfordparis", "archive"
OXFORD_TAGS = (
    "all_souls|ashmolean|balliol|bodleian|christ_church|cornmarket|hertford|jesus|keble|magdalen|new|oriel|"
    "oxford|pitt_rivers|radcliffe_camera|trinity|worcester"
)


def _photos(city: str, addresses: tuple[str, ...], stems: list[str], loose: tuple[str, str]) -> tuple[Edition, ...]:
    def archives(suffix: str) -> tuple[Source, ...]:
        return tuple(Source(stem + suffix, addresses, zips=_KAGGLE) for stem in stems)

    zipped = Source(f"{city}-photos", zips=_KAGGLE, loose=loose)
    return (
        Edition("original", "the original photos", archives(".tgz")),
        Edition("kaggle", "Kaggle's copy of the photos, probably the original ones", (zipped,)),
        Edition("blurred", "the photos with blurred faces (-v1)", archives("-v1.tgz")),
    )


def _revisited_labels(name: str) -> Source:
    # Its authors' own script uses plain HTTP.
    addresses = tuple(f"{scheme}://cmp.felk.cvut.cz/revisitop/data/datasets/{name}" for scheme in ("https", "http"))
    return Source(f"gnd_{name}.pkl", addresses, zips=_KAGGLE)


_OXFORD_PHOTOS = _photos("oxford", _OXFORD, ["oxbuild_images"], (rf"(?:{OXFORD_TAGS})_[0-9]{{6}}\.jpg", r"\g<0>"))
_PARIS_PHOTOS = _photos("paris", _PARIS, ["paris_1", "paris_2"], (r"paris_([a-z]+)_[0-9]{6}\.jpg", r"paris/\1/\g<0>"))

OXFORD5K = DataSet((Source("gt_files_170407.tgz", _OXFORD, zips=_KAGGLE),), _OXFORD_PHOTOS)
PARIS6K = DataSet((Source("paris_120310.tgz", _PARIS, zips=_KAGGLE),), _PARIS_PHOTOS)
ROXFORD5K = DataSet((_revisited_labels("roxford5k"),), _OXFORD_PHOTOS)
RPARIS6K = DataSet((_revisited_labels("rparis6k"),), _PARIS_PHOTOS)
