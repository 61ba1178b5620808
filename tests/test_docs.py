import re
import shlex
from pathlib import Path

import pytest

import landmark_retrieval
from landmark_retrieval import recipe
from landmark_retrieval.arguments import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_python_page_runs(photo_classes, tmp_path, monkeypatch):
    tiny = {"model.backbone": "test_vit", "init.weights": "random", "image.sizes": [96]}
    monkeypatch.setattr(landmark_retrieval, "recipe", lambda name, changes: recipe(name, changes | tiny))
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(photo_classes)
    names = {}
    exec("\n".join(blocks(ROOT / "docs/python.md", "python")), names)
    assert names["everything"].shape == (24, names["model"].dim)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for command in re.findall(
        r"^landmark-retrieval (.*)", "".join(blocks(page, "sh")).replace("\\\n", ""), re.MULTILINE
    ):
        parse(shlex.split(command, comments=True))
