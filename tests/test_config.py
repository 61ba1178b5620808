import pytest

from landmark_retrieval import Config, Runtime, UserError, recipe
from landmark_retrieval.config import recipe_names


def test_the_paper_recipe_is_the_defaults_and_every_recipe_loads():
    assert recipe("paper") == Config()
    assert len({recipe(name) for name in recipe_names()}) == len(recipe_names()) > 1


def test_a_section_whose_settings_are_commented_out_keeps_its_defaults(tmp_path):
    (tmp_path / "r.yaml").write_text("train:\n  # steps: 5\nseed: 3\n")
    assert recipe(tmp_path / "r.yaml") == Config(seed=3)


def test_a_recipe_saved_on_windows_with_a_bare_exponent_is_read(tmp_path):
    (tmp_path / "r.yaml").write_bytes(b"\xef\xbb\xbfinit:\r\n  alpha: 1e-5\r\n\r\nimage:\r\n  sizes: [224, 336]\r\n")
    config = recipe(tmp_path / "r.yaml", {"image.resize": "aspect"})
    assert (config.init.alpha, config.image.sizes, config.image.resize) == (1e-5, (224, 336), "aspect")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: 3", "must hold settings"),
        ("train:\n  steps:\n", "train.steps has no value"),
        ("image: {sizes: 112}", "a list"),
        ("image: {sizes: [99999]}", "16,384 or less"),
        ("model: {cluster: 8}", "cluster"),
        ("modle: {clusters: 8}", "modle"),
        ("model: {clusters: 0}", "model.clusters must be 1 or more"),
        ("model: {clusters: many}", "clusters"),
        ("model: {pools: [2, 2]}", "model.pools"),
        ("image: {sizes: []}", "image.sizes"),
        ("image: {resize: crop}", "resize"),
        ("init: {alpha: .nan}", "init.alpha"),
        ("model: {clusters: 8}\nmodel: {pools: [2]}", "model.*twice"),
        ("model: [", "not valid YAML"),
        ("just words", "must hold sections"),
    ],
)
def test_a_faulty_recipe_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        recipe(tmp_path / "r.yaml")


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(UserError, match="paper"):
        recipe("papr")


def test_a_misspelt_runtime_choice_is_refused_in_python_too():
    with pytest.raises(UserError, match="precision must be one of"):
        Runtime(precision="fp16")


def test_a_part_keeps_its_options_until_another_is_named(tmp_path):
    (tmp_path / "r.yaml").write_text("loss: {name: circle, options: {m: 1e-1}}")
    for source in tmp_path / "r.yaml", recipe(tmp_path / "r.yaml"):
        assert recipe(source, {"loss.name": "circle"}).loss.options == {"m": 0.1}
        assert recipe(source, {"loss.name": "contrastive"}).loss.options == {}
        assert recipe(source, {"loss.name": "ntxent", "loss.options": "{t: 2}"}).loss.options == {"t": 2}
