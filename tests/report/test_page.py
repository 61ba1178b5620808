import pytest

from landmark_retrieval import UserError
from landmark_retrieval.report.page import check_page_path, write_page


def test_a_page_replaces_only_an_earlier_one_of_its_kind(tmp_path):
    write_page(page := tmp_path / "page.html", "base.html")
    write_page(page, "base.html")
    for path in page, tmp_path:
        with pytest.raises(UserError, match="not a report of ours"):
            check_page_path(path, "matches.html")
