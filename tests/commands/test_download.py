import io
import json

import pytest
from rich.console import Console

from landmark_retrieval.commands.download import download
from landmark_retrieval.errors import UserError
from tests.data.downloads.publishing import files_in, tar


@pytest.mark.parametrize(
    ("name", "archives", "edition", "words"),
    [
        ("holidays", ["jpg1.tar.gz", "jpg2.tar.gz"], {}, "2 fetched, 0 already there.\n"),
        ("oxford5k", ["oxbuild_images.tgz", "gt_files_170407.tgz"], {"edition": "original"}, "the original photos"),
        ("oxford5k", ["oxbuild_images-v1.tgz", "gt_files_170407.tgz"], {"edition": "blurred"}, "blurred faces"),
    ],
)
def test_a_folder_serves_as_mirror_and_the_result_names_the_edition(tmp_path, name, archives, edition, words):
    (mirror := tmp_path / "données partagées").mkdir()
    for archive in archives:
        (mirror / archive).write_bytes(tar({f"{archive}.jpg": b"x"}))
    result = download(name, tmp_path / "out", mirror=f"file://{mirror}")
    assert files_in(tmp_path / "out") == {f"{archive}.jpg": b"x" for archive in archives}
    expected = {"name": name, "directory": str(tmp_path / "out"), "fetched": 2, "unchanged": 0, **edition}
    assert json.loads(json.dumps(result.as_json())) == expected
    Console(file=(shown := io.StringIO()), width=500).print(result)
    assert words in shown.getvalue()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("oxford", {}, "choose from gldv2, oxford5k"),
        ("gldv2", {"split": "val"}, "choose from train, retrieval"),
        *[("gldv2", {"shards": shards}, "within 0-499") for shards in ("0-500", "9-1", "", "0:9", "-1")],
        ("holidays", {"shards": "0"}, "are for gldv2"),
        ("holidays", {"workers": 0}, "1 or more"),
        ("holidays", {"mirror": "127.0.0.1/files"}, "must start with"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, name, options, message):
    with pytest.raises(UserError, match=message):
        download(name, tmp_path, **{"mirror": tmp_path.as_uri(), **options})
    assert list(tmp_path.iterdir()) == []
