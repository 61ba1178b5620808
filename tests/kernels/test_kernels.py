"""The Triton kernels against the formula in float64: on a GPU where there is one, else in the interpreter."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from landmark_kernels import NetVLAD, netvlad, plan, reference

pytest.importorskip("triton")

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
# The interpreter multiplies bfloat16 wrongly, so there bfloat16 features are widened to float32 first.
DTYPES = [torch.float32, torch.float16] + [torch.bfloat16] * ON_GPU
TOLERANCE = {torch.float32: 5e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}
RESULTS = ["descriptors", "features", "weight", "bias", "centroids"]
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@pytest.fixture(autouse=True)
def poisoned_memory():
    """Fill every new buffer with NaN, so that a cell that no program wrote spoils the result."""
    torch._C._set_deterministic_algorithms(True, warn_only=True)  # The public switch imports the compiler.
    assert torch.empty(4, device=DEVICE).isnan().all()
    yield
    torch._C._set_deterministic_algorithms(False)


@pytest.fixture(autouse=True, params=["wide"])
def tiles(request, monkeypatch):
    """Tiles are chosen by how well they fill the chip: claim a tiny or a huge one to get either kind."""
    chip = plan.chip(torch.device(DEVICE))._replace(multiprocessors={"wide": 1, "narrow": 10**9}[request.param])
    monkeypatch.setattr(plan, "chip", lambda device: chip)


def problem(photos=2, dim=40, height=5, width=6, clusters=7, alpha=30.0, dtype=torch.float32):
    """Features on the scale of a backbone's, and centroids that compete for them as k-means ones do."""
    generator = torch.Generator().manual_seed(0)
    features = 20 * torch.randn(photos, height, width, dim, generator=generator).permute(0, 3, 1, 2)
    centroids = 0.7 * F.normalize(1 + 0.5 * torch.randn(clusters, dim, generator=generator))
    weight = 2 * alpha * centroids
    bias = -alpha * centroids.square().sum(dim=1) + 0.1 * torch.randn(clusters, generator=generator)
    return [tensor.to(DEVICE) for tensor in (features.to(dtype), weight, bias, centroids)]


def results(head, inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    descriptors = head(*inputs)
    gradient = torch.randn(descriptors.shape, generator=torch.Generator().manual_seed(1)).to(descriptors)
    return dict(zip(RESULTS, [descriptors, *torch.autograd.grad(descriptors, inputs, gradient)], strict=True))


def fused(*inputs, pools=(2, 3)):
    return netvlad(*inputs, pools, backend="triton")


def assert_matches_float64(inputs, pools=(2, 3), tolerance=None):
    actual = results(partial(fused, pools=pools), inputs)
    exact = [tensor.cpu().double() for tensor in inputs]
    expected = results(partial(reference.netvlad, pools=pools), exact)
    assert actual["descriptors"].dtype == torch.float32
    tolerance = tolerance or TOLERANCE[inputs[0].dtype]
    for name in RESULTS:
        error = (actual[name].cpu() - expected[name]).norm()
        assert error <= tolerance * max(expected[name].norm(), 1e-3), name
    return actual


@every_dtype
@pytest.mark.parametrize("tiles", ["wide", "narrow"], indirect=True)
def test_values_and_gradients_match_with_either_size_of_tile(dtype):
    assert_matches_float64(problem(height=7, width=9, clusters=19, dtype=dtype))


@every_dtype
def test_an_importance_for_each_position_matches_and_one_of_zero_leaves_it_out(dtype):
    inputs = problem(height=9, width=8, dtype=dtype)
    importance = torch.rand(2, 9, 8, generator=torch.Generator().manual_seed(2))
    importance[:, 6:] = 0
    actual = results(partial(netvlad, pools=(1,), backend="triton", importance=importance.to(DEVICE)), inputs)
    assert not actual["features"][:, :, 6:].any()
    actual["features"], exact = actual["features"][:, :, :6], [inputs[0][:, :, :6], *inputs[1:]]
    head = partial(reference.netvlad, pools=(1,), importance=importance[:, :6])
    for name, expected in results(head, [tensor.cpu().double() for tensor in exact]).items():
        assert (actual[name].cpu() - expected).norm() <= TOLERANCE[dtype] * expected.norm(), name
    with pytest.raises(ValueError, match="importance needs"):
        netvlad(*inputs, importance=importance.to(DEVICE))


@pytest.mark.parametrize("pools", [(1,), (2,), (3,), (1, 2), (3, 1), (1, 2, 3)], ids=str)
def test_every_set_of_pools_matches(pools):
    assert_matches_float64(problem(photos=1, dim=12, dtype=torch.float16), pools)


@pytest.mark.parametrize(
    ("photos", "dim", "height", "width", "clusters", "dtype"),
    [
        (1, 3, 3, 3, 1, torch.float32),
        (17, 5, 3, 4, 2, torch.float32),
        (1, 9, 3, 41, 3, torch.float32),
        (2, 9, 41, 3, 3, torch.float16),
        (2, 17, 4, 5, 131, torch.float32),
        (1, 8, 3, 3, 1025 if ON_GPU else 65, torch.float16),
        (1, 2050 if ON_GPU else 260, 3, 4, 3, torch.float16),
    ],
    ids=str,
)
def test_odd_shapes_match(photos, dim, height, width, clusters, dtype):
    assert_matches_float64(problem(photos, dim, height, width, clusters, alpha=5.0, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES if ON_GPU else [torch.float16], ids=str)
def test_the_head_of_the_paper_matches(dtype):
    photos, side = (18, 21) if ON_GPU else (1, 11)
    assert_matches_float64(problem(photos, 512, side, side, 64, dtype=dtype))


@every_dtype
def test_a_tied_maximum_sends_its_gradient_to_the_first_pixel(dtype):
    features, *parameters = problem(dtype=dtype)
    features = (features / 30).round()
    features[0] = features[0, :, :1, :1].clone()
    gradient = assert_matches_float64([features, *parameters])["features"]
    assert gradient[0, :, 0, 0].any()
    assert not gradient[0, :, -1].any()
    assert not gradient[0, :, :, -1].any()


@every_dtype
def test_zero_maps_and_zero_patches_match_and_get_no_gradient(dtype):
    features, *parameters = problem(dtype=dtype)
    features[0] = 0
    features[1, :, :3, :4] = 0
    assert not assert_matches_float64([features, *parameters])["features"][0].any()


def test_nothing_but_zeros_gives_zeros():
    actual = results(fused, [torch.zeros_like(tensor) for tensor in problem()])
    assert not actual["descriptors"].any()
    assert all(result.isfinite().all() for result in actual.values())


@every_dtype
def test_near_empty_clusters_keep_their_direction_and_empty_ones_fade_out(dtype):
    features, weight, bias, centroids = problem(alpha=5.0, dtype=dtype)
    bias[:3] -= torch.tensor([22.0, 30.5, 1000.0], device=DEVICE)
    descriptors = assert_matches_float64([features, weight, bias, centroids])["descriptors"]
    near_empty, fading, empty, full = descriptors.view(2, 7, -1)[0, :4].norm(dim=1).tolist()
    assert near_empty == pytest.approx(full, rel=1e-5)
    assert 0.05 * full < fading < 0.95 * full
    assert empty == 0


@pytest.mark.parametrize("clusters", [7, 70])
def test_logits_far_past_the_range_of_exp_match(clusters):
    features, weight, bias, centroids = problem(clusters=clusters, alpha=150.0)
    assert_matches_float64([features, weight, bias + 300, centroids], tolerance=1e-3)


def test_float16_features_may_have_a_length_that_float16_cannot_hold():
    features, *parameters = problem(dtype=torch.float16)
    large, small = fused(features * 512, *parameters), fused(features, *parameters)
    assert (features * 512).float().norm(dim=1).max() > torch.finfo(torch.float16).max
    torch.testing.assert_close(large, small, atol=1e-4, rtol=0)


def test_float32_is_rounded_to_tf32_only_when_torch_allows_it(request):
    inputs = problem()
    true_float32 = fused(*inputs)
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    rounded = assert_matches_float64(inputs, tolerance=3e-2)["descriptors"]
    assert torch.equal(rounded, true_float32) == (plan.chip(DEVICE).capability < 80)


@every_dtype
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_spoils_its_own_photo_and_no_other(dtype):
    features, *parameters = problem(dtype=dtype)
    clean = fused(features, *parameters)
    features[0, 3, -1, -1] = torch.nan
    spoilt = fused(features, *parameters)
    assert spoilt[0].isnan().all()
    assert torch.equal(spoilt[1], clean[1])


def test_any_strides_give_the_same_bits_every_time():
    features, weight, bias, centroids = problem(dtype=torch.float16)
    first = results(fused, [features, weight, bias, centroids])
    sliced = F.pad(features, (1, 2)).contiguous()[..., 1:-2]
    second = results(fused, [sliced, weight.T.contiguous().T, bias.repeat_interleave(2)[::2], centroids])
    assert all(torch.equal(first[name], second[name]) for name in RESULTS)


def test_an_empty_batch_gives_no_descriptors_and_zero_gradients():
    actual = results(fused, problem(photos=0))
    assert actual["descriptors"].shape == (0, 7 * 40)
    assert not any(actual[name].any() for name in RESULTS)


def test_frozen_features_give_the_same_gradients_to_the_parameters():
    features, *parameters = problem()
    parameters = [tensor.requires_grad_() for tensor in parameters]
    frozen = torch.autograd.grad(fused(features, *parameters).sum(), parameters)
    free = torch.autograd.grad(fused(features.requires_grad_(), *parameters).sum(), parameters)
    assert all(map(torch.equal, frozen, free))


def test_a_second_derivative_is_refused():
    features, *parameters = problem()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(fused(features.requires_grad_(), *parameters).sum(), features, create_graph=True)


def test_the_layer_trains_a_network_under_autocast_as_the_torch_backend_does():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), NetVLAD(16, 4)).to(DEVICE)
    network[1].start_from(network[1].centroids.detach(), alpha=2.0)
    photos = torch.randn(2, 3, 8, 7, device=DEVICE)
    gradients = []
    for network[1].backend in ("triton", "torch"):
        with torch.autocast(DEVICE, torch.bfloat16):
            descriptors = network(photos)
        assert descriptors.dtype == torch.float32
        gradients.append(torch.autograd.grad(descriptors[0] @ descriptors[1], list(network.parameters())))
    for actual, expected in zip(*gradients, strict=True):
        assert (actual - expected).norm() < TOLERANCE[torch.bfloat16] * expected.norm()


def test_the_operator_is_registered_as_torch_expects():
    inputs = [tensor.requires_grad_() for tensor in problem(1, 8, 3, 4, 3, dtype=torch.float16)]
    report = torch.library.opcheck(torch.ops.landmark_kernels.netvlad.default, (*inputs, [2, 3], None))
    assert set(report.values()) == {"SUCCESS"}


def test_one_compiled_graph_serves_photos_of_any_size():
    compiled = torch.compile(fused, fullgraph=True, dynamic=True, backend="inductor" if ON_GPU else "aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for inputs in (problem(2, 8, 4, 5, 3), problem(5, 8, 7, 6, 3)):
            actual, expected = results(compiled, inputs), results(fused, inputs)
            assert all(torch.equal(actual[name], expected[name]) for name in RESULTS)
