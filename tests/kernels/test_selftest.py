"""Where the kernels cannot be built or give wrong values. Without a GPU, the interpreter stands in for one."""

import warnings

import pytest
import torch
from landmark_kernels import NetVLAD, dispatch, reference, selftest

from landmark_retrieval import Describer, Model, Runtime, UserError
from landmark_retrieval.config import ImageConfig, ModelConfig

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def first_use(monkeypatch):
    monkeypatch.setattr(dispatch, "is_nvidia", lambda device: True)
    monkeypatch.setattr(dispatch, "_warned", set())
    checks = selftest.netvlad_failure, selftest.activation_failure
    for check in checks:
        check.cache_clear()
    yield
    for check in checks:
        check.cache_clear()


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    """Each launch first builds a C module, as Triton does on a GPU, with no compiler on the path."""
    from landmark_kernels import activation, fused
    from triton.runtime.build import compile_module_from_src

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    for module, name in (fused, "forward"), (activation, "bias_relu_pool"):
        monkeypatch.setattr(module, name, lambda *_: compile_module_from_src("int x;", "launcher"))


def layer_and_features(backend="auto"):
    torch.manual_seed(0)
    return NetVLAD(16, 4, backend=backend).to(DEVICE), torch.randn(2, 16, 5, 5, device=DEVICE)


def expected(layer, features):
    return reference.netvlad(features, layer.weight, layer.bias, layer.centroids, layer.pools)


def vgg():
    torch.manual_seed(0)
    return Model(ModelConfig("vgg11", clusters=4), ImageConfig((48,)))


def test_working_kernels_are_used_without_a_word():
    layer, features = layer_and_features()
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert "landmark_kernels" in type(layer(features).grad_fn).__name__


def test_without_a_compiler_auto_describes_with_pytorch_and_says_so_once(no_compiler):
    model, photos = vgg(), list(torch.rand(3, 3, 48, 48))
    plain = Describer(model, Runtime(precision="float32", backend="torch")).describe(photos)
    with pytest.warns(UserWarning, match="Using PyTorch.*C compiler") as remarks:
        found = Describer(model, Runtime(precision="float16")).describe(photos)
    assert len(remarks) == 1
    assert (found * plain).sum(axis=1).min() > 0.99


def test_without_a_compiler_triton_is_refused_with_the_cause(no_compiler):
    with pytest.raises(UserError, match=r"--backend triton.*C compiler"):
        Describer(vgg(), Runtime(backend="triton"))


@pytest.mark.parametrize("wrong", ["forward", "backward"])
def test_kernels_that_disagree_are_not_used(wrong, monkeypatch):
    from landmark_kernels import fused

    real = getattr(fused, wrong)

    def scrambled(*arguments):
        first, *rest = results = real(*arguments)
        return type(results)([first.flip(1), *rest])

    monkeypatch.setattr(fused, wrong, scrambled)
    layer, features = layer_and_features()
    with pytest.warns(UserWarning, match="off by"):
        assert torch.equal(layer(features), expected(layer, features))
    layer.backend = "triton"
    with pytest.raises(ValueError, match="off by"):
        layer(features)
