import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from landmark_kernels import NetVLAD, dispatch, netvlad, reference


def arguments(**changes):
    shapes = {"features": (1, 4, 5, 5), "weight": (3, 4), "bias": (3,), "centroids": (3, 4)}
    return {name: torch.ones(shape) for name, shape in shapes.items()} | changes


def test_the_start_assigns_by_distance_to_the_centroids():
    torch.manual_seed(0)
    head, centroids, vectors = NetVLAD(6, 4), torch.randn(4, 6), torch.randn(1, 9, 6)
    head.start_from(centroids, alpha=0.5)
    expected = (-0.5 * torch.cdist(vectors, centroids[None]).square()).softmax(dim=2)
    torch.testing.assert_close(reference.soft_assignment(vectors, head.weight, head.bias), expected)
    assert torch.equal(head.centroids, centroids)


def test_centroids_of_another_shape_are_refused_rather_than_broadcast():
    with pytest.raises(ValueError, match=r"must be \(4, 6\)"):
        NetVLAD(6, 4).start_from(torch.ones(1, 6))


def test_a_layer_built_on_the_meta_device_takes_saved_parameters():
    saved, features = NetVLAD(6, 4), torch.randn(2, 6, 4, 4)
    with torch.device("meta"):
        head = NetVLAD(6, 4)
    head.load_state_dict(saved.state_dict(), assign=True)
    assert torch.equal(head(features), saved(features))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": torch.ones(1, 4, 2, 9)}, "2×9 feature map is smaller than the 3×3 pool"),
        ({"features": torch.ones(4, 5, 5)}, "features must be"),
        ({"features": torch.ones(1, 4, 5, 5, dtype=torch.uint8)}, "features must be"),
        ({"features": torch.ones(1, 7, 5, 5)}, "for features of 7 channels"),
        ({"bias": torch.ones(2)}, "weight and centroids must be"),
        ({"centroids": torch.ones(4, 3)}, "weight and centroids must be"),
        ({"weight": torch.ones(3, 4, device="meta")}, "features are on cpu"),
        ({"pools": ()}, "pools must be"),
        ({"pools": (0, 2)}, "pools must be"),
        ({"pools": (2, 2)}, "pools must be"),
        ({"backend": "cuda"}, "one of auto, triton, torch"),
        ({"backend": "triton", "pools": (4,)}, "pools of at most 3×3"),
        ({"backend": "triton", "features": torch.ones(1, 4, 5, 5).double()}, "not torch.float64"),
    ],
)
def test_bad_arguments_are_named(changes, message, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(dispatch, "HAS_TRITON", True)
    with pytest.raises(ValueError, match=message):
        netvlad(**arguments(**changes))


@pytest.mark.parametrize(("installed", "message"), [(True, "TRITON_INTERPRET=1"), (False, "not installed")])
def test_forcing_triton_where_it_cannot_run_says_why(installed, message, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(dispatch, "HAS_TRITON", installed)
    with pytest.raises(ValueError, match=message):
        netvlad(**arguments(backend="triton"))


def test_the_example_in_the_docs_runs_without_triton():
    page = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    program = f"import sys; sys.modules['triton'] = None\n{example}"
    output = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    before, after = map(float, output.split())
    assert after < before
