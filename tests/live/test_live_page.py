import re
from pathlib import Path

from landmark_retrieval import open_store
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store.writer import update_store


def test_the_example_in_the_docs_runs(tmp_path, photo_classes, describer, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/live-store.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(photo_classes)
    update_store("store", "photos", names := list_photos(photo_classes), describer)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out.startswith("class_0/0.jpg ")
    assert open_store("store").names == names
