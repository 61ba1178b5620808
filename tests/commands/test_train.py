import json
import os
import random
import re
import shutil
import signal
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from eval.inputs.training_jobs import CACHED_VGG, small_config, weights, write_classes, write_positions
from landmark_retrieval import Runtime, UserError, cli, load, recipe, train
from landmark_retrieval.config import Config, recipe_names
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.models.provenance import trained_on
from landmark_retrieval.report import training_page as report
from landmark_retrieval.training import trainer, validation
from landmark_retrieval.training.event_log import read_events
from landmark_retrieval.training.forecast import Forecast
from landmark_retrieval.training.mining import RankMiner
from landmark_retrieval.training.optimiser_step import OptimiserStep
from landmark_retrieval.training.pools import ClassPools

FORMATS = Path(__file__).parents[1] / "formats"
EXACT = Runtime(device="cpu", precision="float32")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = write_classes(tmp_path_factory.mktemp("classes"))
    for folder in list(root.iterdir()):
        folder.rename(root / f"{folder.name} <b>&")
    return root


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    """Do not change it."""
    return train(data, out=tmp_path_factory.mktemp("run"), config=small_config(), runtime=EXACT)


@pytest.fixture
def run(data, tmp_path, monkeypatch):
    """`train` into `tmp_path / out`, without drawing charts."""
    monkeypatch.setattr(report, "_CHARTS", {})

    def run(changes=None, out="out", data=data, runtime=EXACT, **options):
        return train(data, out=tmp_path / out, config=small_config(changes), runtime=runtime, **options)

    return run


@pytest.fixture
def interrupted(run, monkeypatch):
    """`run`, with Ctrl-C pressed during the fourth step."""
    step = OptimiserStep.step

    def pressing(learner, number, *arguments):
        if number == 3:
            signal.raise_signal(signal.SIGINT)
        return step(learner, number, *arguments)

    def interrupted(*arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(OptimiserStep, "step", pressing)
            run(*arguments, **options)

    return interrupted


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_training_improves_retrieval_among_its_classes(run, data, finished, leave_one_out_map):
    changes = {"train.steps": 40, "train.batch": 10, "train.augment": False, "validation.classes": 0}
    changes |= {"train.backbone_rate": 3e-3, "train.decay": 1, "loss.margin": 0.5}
    changes["mining.kind"] = "semi-hard"  # hard triplets collapse a random network
    photos, trained = read_labelled(data), run(changes, model=finished.model)
    paths = [photos.path(index) for index in range(len(photos))]
    before, after = (leave_one_out_map(load(r.model).describe(paths), photos.labels) for r in (finished, trained))
    assert after > before + 10
    assert load(trained.model).history["train"]["earlier"]["steps"] == 6


def test_validation_scores_the_kept_model_on_classes_that_no_pool_draws(finished, data, leave_one_out_map):
    model = load(finished.model)
    held_out = model.history["train"]["held_out"]
    paths = [path for name in held_out for path in sorted((data / name).iterdir())]
    expected = leave_one_out_map(model.describe(paths, "float32"), np.repeat([0, 1], 3))
    assert finished.validation[finished.kept_step] == pytest.approx(expected)
    photos = read_labelled(data)
    drawn = {photos.classes[label] for label in photos.labels[ClassPools(photos, small_config()).draw(0)]}
    assert drawn == set(photos.classes) - set(held_out)


def test_validation_shows_photos_at_the_models_own_sizes_and_aspect(run, data, monkeypatch):
    seen, describe = [], validation.describe_as_deployed
    monkeypatch.setattr(validation, "describe_as_deployed", lambda *a: seen.append(describe(*a)) or seen[-1])
    changes = {"image.resize": "aspect", "image.sizes": [128, 192], "train.frozen": 2, "train.augment": False}
    trained, photos = run(changes | {"train.steps": 1}), read_labelled(data)
    numbers, descriptors = seen[trained.kept_step]
    expected = load(trained.model).describe([photos.path(number) for number in numbers], "float32")
    np.testing.assert_allclose(descriptors, expected, atol=1e-5)


def test_the_log_tensorboard_and_the_page_show_the_run(finished):
    assert len(finished.losses) == 6
    first = read_events(finished.model / "log.jsonl")[1]
    assert first["hard"] + first["semi_hard"] + first["rejected"] == pytest.approx(1)
    assert 1 / 4 <= first["cluster_usage"] <= 1
    board = EventAccumulator(str(finished.model / "tensorboard")).Reload()
    for name in ("loss", "hard", "semi_hard", "rejected", "cluster_usage", "photos_per_second"):
        assert board.Scalars(name)[0].value == pytest.approx(first[name])
    assert [scalar.step for scalar in board.Scalars("validation_map")] == list(finished.validation)
    page = finished.report.read_text()
    assert page.count("image/svg+xml") == 5
    assert "&lt;b&gt;&amp;" in page and "<b>" not in page


def test_a_finished_run_is_only_reported_again(finished, data, capsys):
    before = contents(finished.model)
    options = [str(text) for name, value in load(finished.model).history["train"]["settings"].items()
               if value is not None for text in (f"--{name}", value)]  # fmt: skip
    assert cli.main(["train", str(data), "--out", str(finished.model), "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["losses"] == finished.losses
    assert contents(finished.model) == before
    assert not (finished.model / "checkpoint.safetensors").exists()


@pytest.mark.parametrize(
    "changes", [{"loss.name": "arcface", "mining.close_ups": 2}, CACHED_VGG], ids=["arcface", "cached"]
)
def test_ctrl_c_loses_nothing(run, interrupted, changes, capsys):
    auto = Runtime(device="cpu")
    interrupted(changes, runtime=auto)
    resumed, alone = run(changes, runtime=auto), run(changes, out="alone", runtime=auto)
    assert "Going on from step 4." in capsys.readouterr().err
    assert resumed.losses == alone.losses
    assert load(resumed.model).fingerprint() == load(alone.model).fingerprint()


def test_changed_settings_and_inputs_are_refused_by_name(run, interrupted, data, finished, tmp_path):
    interrupted()
    with pytest.raises(UserError, match=r"train\.steps was 6, not 7, mining\.gap was 20, not 9"):
        run({"train.steps": 7, "mining.gap": 9})
    with pytest.raises(UserError, match="--model has changed"):
        run(model=finished.model)
    moved = shutil.copytree(data, tmp_path / "moved")
    extra = shutil.copy(photo := next(moved.rglob("*.jpg")), photo.with_name("new.jpg"))
    with pytest.raises(UserError, match="list of photos and labels has changed"):
        run(data=moved)
    extra.unlink()
    assert run({"train.accumulate": 2}, data=moved).losses == pytest.approx(finished.losses, abs=1e-4)


def overwrite_keeping_size_and_date(photo, source):
    status = photo.stat()
    photo.write_bytes(source.read_bytes().ljust(status.st_size, b"\0"))
    os.utime(photo, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert photo.stat().st_size == status.st_size


def test_other_photos_under_the_same_names_are_refused_on_resuming_and_when_finished(run, interrupted, data, tmp_path):
    own = shutil.copytree(data, tmp_path / "own")
    small, broken, *_, large = sorted(own.rglob("*.jpg"), key=lambda photo: photo.stat().st_size)
    original = large.read_bytes()
    interrupted(data=own)
    broken.write_bytes(b"<html>")  # left out, as it would have been had the run not stopped
    for _ in "resuming", "finished":
        overwrite_keeping_size_and_date(large, small)
        with pytest.raises(UserError, match=f"content of the photos has changed.*{re.escape(str(large))}"):
            run(data=own)
        large.write_bytes(original)
        assert run(data=own).steps == 6
    (tmp_path / "out" / "photos.npz").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"photos\.npz is damaged"):
        run(data=own)


def test_the_history_knows_the_classes_and_photos_that_were_trained_on(finished, data):
    history = load(finished.model).history
    held_out, photos = history["train"]["held_out"], sorted(data.glob("*/*.jpg"))
    assert history["train"]["classes"] == sorted({folder.name for folder in data.iterdir()} - set(held_out))
    assert trained_on(history, photos) == [photo.parent.name not in held_out for photo in photos]


OUTSIDE_LOSS = """
import torch

class Centres(torch.nn.Module):
    def __init__(self, num_classes, embedding_size, noise):
        super().__init__()
        self.centres, self.noise = torch.nn.Parameter(torch.randn(num_classes, embedding_size) / 20), noise

    def forward(self, descriptors, labels):
        return (descriptors + self.noise * torch.randn_like(descriptors) - self.centres[labels]).square().sum(1).mean()
"""


def test_an_outside_loss_with_weights_and_noise_resumes_exactly_unless_its_code_changed(run, interrupted, tmp_path):
    (source := tmp_path / "centre_loss.py").write_text(OUTSIDE_LOSS)
    changes = {"loss.name": f"{source}:Centres", "loss.options": {"noise": 0.01}}
    interrupted(changes)
    assert load_file(tmp_path / "out" / "checkpoint.safetensors")["adam.loss.centres.exp_avg"].any()
    source.write_text(OUTSIDE_LOSS.replace("square", "abs"))
    with pytest.raises(UserError, match=r"the code of loss\.name has changed"):
        run(changes)
    source.write_text(OUTSIDE_LOSS)
    assert run(changes).losses == run(changes, out="alone").losses


def test_the_smooth_ap_loss_gets_classes_of_one_size(run, data, tmp_path):
    own = shutil.copytree(data, tmp_path / "own")
    next(own.rglob("*.jpg")).unlink()
    trained = run({"loss.name": "smooth-ap", "train.batch": 10, "train.steps": 1, "validation.classes": 0}, data=own)
    assert 0 < trained.losses[0] < 1


def test_a_run_forecasts_its_time_before_the_long_work_and_after_each_round(run, capsys, monkeypatch):
    monkeypatch.setattr(Forecast, "revised", lambda forecast, first, step, seconds: 3600 * (6 - step))
    run()
    remarks = capsys.readouterr().err
    assert remarks.index("This run should take about") < remarks.index("Clustering")
    assert re.search(r"Step 3 of 6: .*; about 3 hours left", remarks) and "--config quick" not in remarks


def test_a_run_too_long_for_a_cpu_names_the_recipes_that_fit(run, monkeypatch, capsys):
    monkeypatch.setattr(trainer.Trainer, "run", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        run({"train.steps": 10**10})
    assert re.search(r"about [\d,]+ weeks on cpu.*--config quick.*--config dinov2", capsys.readouterr().err)


def hosts_state():
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    flags = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.backends.cudnn.conv.fp32_precision
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    return generators, flags, handlers, torch.get_num_threads(), os.environ.get("NO_ALBUMENTATIONS_UPDATE")


def test_the_callers_modes_do_not_reach_the_run_and_its_state_is_left_as_it_was(run, finished, monkeypatch):
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE")
    with torch.inference_mode(), torch.no_grad(), torch.autocast("cpu"):
        before, trained = hosts_state(), run()
        assert hosts_state() == before
    assert trained.losses == finished.losses


def test_a_damaged_or_newer_checkpoint_is_named(run, interrupted, tmp_path):
    interrupted()
    path = tmp_path / "out" / "checkpoint.safetensors"
    whole = path.read_bytes()
    with safe_open(path, "pt") as file:
        save_file(load_file(path), tmp_path / "newer", file.metadata() | {"version": "2"})
    flipped, newer = whole[:-1] + bytes([whole[-1] ^ 1]), (tmp_path / "newer").read_bytes()
    for content, message in ((whole[:-9], "damaged"), (flipped, "checksum"), (newer, "newer than")):
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            run()


def test_a_checkpoint_of_format_1_still_resumes(run, tmp_path):
    """The example is a frozen toy network, stopped in a round, at step 2 of 6. Its logs were left out."""
    shutil.unpack_archive(FORMATS / "run_v1.zip", tmp_path / "out")
    changes = {"train.frozen": 5, "train.augment": False, "validation.classes": 0}
    trained = run(changes, data=write_classes(tmp_path / "data"))
    assert trained.steps == 6
    assert trained.losses[:2] == [0.25, 0.125]


def test_a_run_of_format_2_still_resumes_and_knows_its_photos(run, tmp_path):
    """The example has the photos, run.json and photos.npz. Its checkpoint is that of the example above."""
    shutil.unpack_archive(FORMATS / "run_v1.zip", tmp_path / "out")
    shutil.unpack_archive(FORMATS / "run_v2.zip", tmp_path)
    changes, data = {"train.frozen": 5, "train.augment": False, "validation.classes": 0}, tmp_path / "data"
    original = (data / "00/0.jpg").read_bytes()
    shutil.copyfile(data / "01/0.jpg", data / "00/0.jpg")
    with pytest.raises(UserError, match="content of the photos"):
        run(changes, data=data)
    (data / "00/0.jpg").write_bytes(original)
    assert run(changes, data=data).losses[:2] == [0.25, 0.125]


def test_a_run_of_format_1_still_knows_its_starting_model(run, finished, tmp_path):
    with tarfile.open(FORMATS / "stores_v2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    manifest = shutil.copytree(finished.model, tmp_path / "out") / "run.json"
    manifest.with_name("photos.npz").unlink()
    old = json.loads(manifest.read_text()) | {"version": 1}
    old["inputs"]["--model"] = "e94c8b70077691deacb71d61cde76a783f2b5950a027a3929a523045df8a3bff"  # by 0.2.0
    old["settings"] = {name: value for name, value in old["settings"].items() if value != {}}
    manifest.write_text(json.dumps(old))
    assert run(model=tmp_path / "vit_upright").losses == finished.losses
    with pytest.raises(UserError, match=r"loss\.options was \{\}.*--model has changed"):
        run({"loss.options": {"swap": True}}, model=finished.model)


def test_out_spares_models_foreign_files_and_a_running_run(run, tiny_model, tmp_path):
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign" / "log.jsonl").write_text("mine")
    before = contents(tmp_path), contents(tiny_model)
    with pytest.raises(UserError, match="not a training run"):
        run(out="foreign")
    with pytest.raises(UserError, match="another model"):
        run(out=tiny_model)
    assert (contents(tmp_path), contents(tiny_model)) == before
    with FileLock(tmp_path / "out" / ".lock"), pytest.raises(UserError, match="Another run"):
        run()


def test_a_run_that_never_started_does_not_hold_its_settings(run):
    with pytest.raises(UserError, match=r"train\.frozen is 99"):
        run({"train.frozen": 99})
    assert run({"train.steps": 1}).steps == 1


@pytest.mark.parametrize("loss", ["triplet", "multi-similarity"])
def test_a_corrupt_photo_and_a_one_photo_class_are_survived(run, photo_classes, tmp_path, loss, capsys):
    data = shutil.copytree(photo_classes, tmp_path / "data")
    (data / "class_0" / "1.jpg").write_bytes(b"<html>")
    for view in (1, 2, 3):
        (data / "class_1" / f"{view}.jpg").unlink()
    trained = run({"loss.name": loss}, data=data)
    assert None not in trained.losses and weights(trained.model).isfinite().all()
    remarks = capsys.readouterr().err
    assert remarks.count("1.jpg") == 1 and "too few classes" in remarks


@pytest.mark.parametrize(("empty", "remark"), [({1}, "gave no triplet"), (range(1, 99), "Stopping at step")])
def test_empty_rounds_are_announced(run, monkeypatch, capsys, empty, remark):
    mine, rounds = RankMiner.mine, iter(range(99))

    def mine_or_not(miner, embeddings, labels, *references):
        return mine(miner, embeddings, labels * (next(rounds) not in empty), *references)

    monkeypatch.setattr(RankMiner, "mine", mine_or_not)
    assert (run().steps == 6) == (empty == {1})
    assert remark in capsys.readouterr().err


def test_a_run_that_learns_nothing_is_an_error(run, monkeypatch, tmp_path):
    mine, step = RankMiner.mine, OptimiserStep.step
    monkeypatch.setattr(OptimiserStep, "step", lambda self, number, x, *rest: step(self, number, x * torch.nan, *rest))
    with pytest.raises(UserError, match="finite"):
        run()
    monkeypatch.setattr(RankMiner, "mine", lambda self, rows, labels, *rest: mine(self, rows, labels * 0, *rest))
    with pytest.raises(UserError, match="no triplet"):
        run()
    assert not (tmp_path / "out" / "model.json").exists()


def test_a_start_that_beats_training_is_kept_and_said_to_be(run, finished, monkeypatch):
    scores = iter([0.9, 0.5, 0.4])
    monkeypatch.setattr(trainer, "validation_scores", lambda loader, pools: [next(scores)] * 2)
    trained = run(model=finished.model)
    assert torch.equal(weights(trained.model), weights(finished.model))
    assert "STARTING weights" in trained.__rich__().plain and "starting weights" in trained.report.read_text()


def test_only_unfrozen_stages_change_and_exclusions_are_recorded(run, finished, tmp_path):
    (tmp_path / "list.txt").write_text("03 <b>&\n")
    before = load(finished.model)
    after = load(run({"train.frozen": 2}, model=finished.model, exclude=tmp_path / "list.txt").model)
    stages = zip(before.backbone.stages, after.backbone.stages, strict=True)
    same = [all(map(torch.equal, old.parameters(), new.parameters())) for old, new in stages]
    assert same == [True, True] + [False] * (len(same) - 2)
    assert after.history["train"]["excluded"] == ["03 <b>&"]
    assert not after.history["train"]["overlap_removed"]  # the first run left nothing out


@pytest.mark.parametrize("held_out", [0, 2])
def test_the_blend_lies_its_share_of_the_way_to_the_trained_weights(run, interrupted, finished, held_out, monkeypatch):
    monkeypatch.setattr(trainer, "holds_up", lambda scores, peak: True)
    changes = {"validation.classes": held_out}
    whole = run(changes, out="whole", model=finished.model)
    interrupted(changes | {"train.blend": 0.25}, model=finished.model)
    blended = run(changes | {"train.blend": 0.25}, model=finished.model)
    assert blended.losses == whole.losses
    expected = 0.75 * weights(finished.model) + 0.25 * weights(whole.model)
    torch.testing.assert_close(weights(blended.model), expected, atol=1e-6, rtol=1e-6)


@pytest.fixture(scope="module")
def positions(tmp_path_factory):
    return write_positions(tmp_path_factory.mktemp("positions"), places=40)


@pytest.mark.parametrize("loss", ["triplet", "multi-similarity"])
def test_positions_train_resume_exactly_and_validate_by_recall(run, interrupted, positions, loss):
    changes = {"loss.name": loss, "mining.classes": 10, "mining.close_ups": 1, "image.sizes": [64], "model.pools": [1]}
    interrupted(changes, data=positions)
    resumed, alone = run(changes, data=positions), run(changes, out="alone", data=positions)
    assert resumed.losses == alone.losses and None not in alone.losses
    assert load(resumed.model).fingerprint() == load(alone.model).fingerprint()
    assert "Validation Recall@1" in alone.__rich__().plain
    assert run(changes, data=positions).losses == alone.losses  # finished, and its close-ups are gone
    history = load(alone.model).history
    assert history["train"]["positions"]["held_out"] == 24
    assert sum(trained_on(history, sorted(positions.parent.glob("*/*.jpg")))) == history["train"]["positions"]["photos"]


@pytest.mark.parametrize("loss", ["arcface", "ProxyAnchorLoss", "CrossBatchMemory"])
def test_a_loss_that_remembers_classes_is_refused_for_positions(run, positions, loss):
    with pytest.raises(UserError, match="positions have no classes"):
        run({"loss.name": loss}, data=positions)


def test_runs_share_a_cache_only_if_their_frozen_stages_agree(run, tmp_path):
    changes = {"train.frozen": 2, "train.augment": False, "train.steps": 1, "train.cache": tmp_path / "cache"}
    first, filled = run(changes), contents(tmp_path / "cache")
    assert run(changes | {"mining.gap": 30}, out="second").validation[0] == first.validation[0]
    assert len(filled) == 30 and contents(tmp_path / "cache") == filled
    run(changes | {"seed": 1}, out="other random weights")
    assert len(contents(tmp_path / "cache")) == 60


def test_another_architecture_than_the_models_is_refused(run, finished):
    with pytest.raises(UserError, match="--model is"):
        run({"model.clusters": 8}, model=finished.model)


def test_a_fine_tuned_model_keeps_its_image_settings_and_says_so(run, finished, capsys):
    trained = run({"image.resize": "aspect", "train.steps": 1}, model=finished.model)
    assert load(trained.model).image == load(finished.model).image
    assert "keeps its own resize square (not aspect)" in capsys.readouterr().err


def test_the_history_and_the_report_name_the_network_of_the_model_given(run, finished):
    trained = run({"model.backbone": Config().model.backbone, "train.steps": 1}, model=finished.model)
    assert load(trained.model).history["train"]["settings"]["model.backbone"] == "test_resnet"
    assert "test_resnet" in trained.report.read_text() and "vgg16" not in trained.report.read_text()


@pytest.mark.parametrize(("head", "augment"), [("token", False), ("gem", True), ("netvlad", False)])
def test_a_transformer_trains_with_any_head_and_ends_whitened(run, head, augment):
    changes = {"model.backbone": "test_vit", "model.head": head, "train.frozen": 2, "train.augment": augment}
    trained = run(changes | {"train.steps": 2, "whitening.dim": 4, "image.sizes": [64]}, runtime=Runtime())
    assert np.isfinite(trained.losses).all() and load(trained.model).dim == 4


def test_the_triton_backend_gives_pytorchs_losses(run, photo_classes, finished):
    pytest.importorskip("triton")
    changes = {"train.steps": 3, "train.batch": 1, "mining.classes": 3, "mining.photos": 2, "train.head_rate": 0.03}
    ours, plain = (
        run(changes, backend, photo_classes, Runtime(precision="float32", backend=backend), model=finished.model)
        for backend in ("triton", "torch")
    )
    assert ours.losses == pytest.approx(plain.losses, abs=1e-4) and max(plain.losses) > 0
    moved = weights(plain.model) - weights(finished.model)
    assert (weights(ours.model) - weights(plain.model)).norm() < 0.01 * moved.norm()


def test_each_ablation_changes_one_thing_of_the_paper():
    ablations = {name: recipe(name) for name in recipe_names() if name.startswith("paper-")}
    assert {(config.model.pools, config.mining.kind) for config in ablations.values()} == {
        ((1,), "both"), ((2,), "both"), ((3,), "both"), ((2, 3), "hard"), ((2, 3), "semi-hard"),
    }  # fmt: skip
    assert all(config.train == Config().train for config in ablations.values())
