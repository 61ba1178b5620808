import pytest
import yaml

import landmark_retrieval as lr
from landmark_retrieval.models import model_folder


def test_the_card_has_front_matter_and_the_models_facts(tiny_model):
    _, front_matter, text = (tiny_model / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(front_matter)["pipeline_tag"] == "image-feature-extraction"
    for fact in "`vgg11`", "4 clusters", "square of 64 px", "0.485, 0.456, 0.406", "2,048", "random weights", "lr.load":
        assert fact in text


def test_the_card_has_no_paths_names_or_markup_of_the_users(tiny_model, tmp_path):
    model = lr.load(tiny_model)
    earlier = {"kept_step": "<secret>", "settings": {"loss.name": "`[secret](x)"}}
    run = {"kept_step": 1200, "classes": ["secret", "b"], "held_out": ["secret"], "earlier": earlier}
    model.history = {
        "init": {"weights": "/home/secret/w.pth"},
        "convert": {"file": "secret.pth"},
        "module": "secret.py:Secret",
        "train": run | {"settings": {"loss.name": "secret.py:Loss"}},
    }
    lr.save(model, tmp_path)
    text = (tmp_path / "README.md").read_text()
    assert "Trained for 1,200 steps on 2 classes." in text
    assert "secret" not in text.lower()


@pytest.mark.parametrize("edit", [lambda text: b"Mine \xff", lambda text: text + b"More", lambda text: b" " + text])
def test_only_an_unedited_card_is_replaced(edit, tiny_model, tmp_path):
    model, card = lr.load(tiny_model), tmp_path / "README.md"
    lr.save(model, tmp_path)
    model.history["train"] = {"kept_step": 7}
    model_folder.write(model, tmp_path)
    assert "7 steps" in card.read_text()
    card.write_bytes(edited := edit(card.read_bytes()))
    model_folder.write(model, tmp_path)
    assert card.read_bytes() == edited


def test_init_goes_on_after_a_kill_before_the_manifest(photo_classes, tiny_config, tmp_path, monkeypatch):
    def killed(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model_folder, "write_manifest", killed)
        lr.init(photo_classes / "class_0", out=tmp_path, config=tiny_config)
    assert lr.init(photo_classes / "class_0", out=tmp_path, config=tiny_config).dim == 2048
    assert (tmp_path / "README.md").exists()
