"""A training round, mining included, from 1,024-px JPEGs: ours against the plain pipeline.

Both describe the same pool and mine it, then take as many steps, without augmentation. As in the paper, a round trains
on a triplet from half of its classes. Before any timing, the two sides' gradients are compared.
"""

import argparse
import copy
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from eval.harness import record, record_gpu
from eval.speed.contenders import ON_GPU, Contender, cpu_lineup, gpu_lineup, race
from eval.speed.pipeline_baselines import Settings, best_settings
from eval.speed.seeded_inputs import seeded_model, seeded_recipe, write_labelled
from eval.speed.training_baselines import PlainTrainer
from landmark_retrieval import recipe
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.inference.precisions import true_float32
from landmark_retrieval.training.pool_descriptors import describe_pool
from landmark_retrieval.training.pools import ClassPools
from landmark_retrieval.training.run_folder import RunFolder
from landmark_retrieval.training.train_state import TrainState
from landmark_retrieval.training.trainer import Trainer

CASES = {
    "everything": {"train.frozen": 0, "train.cache_gb": 0},
    "conv5 and the head": {"train.frozen": 4, "train.cache_gb": 0},
    "the same, cached": {"train.frozen": 4, "train.cache_gb": 10},
}
# No two unit vectors are further apart than this margin, so every triplet has a gradient.
SETTINGS = {"train.augment": False, "validation.classes": 0, "loss.margin": 4, "init.photos": 8}
FLOAT32_ERROR = 0.02


def first_gradients(optimiser, step):
    """The gradients that `optimiser` is given while `step` runs."""
    found = []

    def note(*_):
        found.extend(each.grad.clone() for group in optimiser.param_groups for each in group["params"])

    with optimiser.register_step_pre_hook(note):
        step()
    return found


def gradient_error(gradients, exact):
    """The largest relative error of any tensor. One that cancels to almost nothing is judged by the others' size."""
    floor = 0.01 * max(each.norm() for each in exact)
    errors = [(ours - theirs).norm() / (theirs.norm() + floor) for ours, theirs in zip(gradients, exact, strict=True)]
    return float(torch.stack(errors).max())


class Round:
    """One case's contenders. Each trains its own copy of the model."""

    def __init__(self, model, data, config, lineup, scratch):
        self.model, self.data, self.config, self.lineup, self.scratch = model, data, config, lineup, scratch
        self.pools = ClassPools(data, config)
        self.pool = self.pools.draw(0)
        by_class = self.pool.reshape(-1, config.mining.photos)
        triplets = np.column_stack([by_class[:, :2], np.roll(by_class[:, 2], 1)])
        self.steps = triplets[: config.train.steps * config.train.batch].reshape(config.train.steps, -1).tolist()

    def ours(self, runtime):
        folder = RunFolder(Path(tempfile.mkdtemp(dir=self.scratch)))
        sample = [self.data.path(photo) for photo in self.pool[:8]]
        return Trainer(copy.deepcopy(self.model), self.pools, sample, self.config, runtime, folder)

    def plain(self, settings, pool=None):
        pool = self.pool if pool is None else pool
        return PlainTrainer(self.model, self.data, pool, self.config, settings, self.lineup.device)

    def gradient_errors(self):
        """Each side's error on one triplet, against the plain pipeline in float32.

        In float32 ours must agree. In half precision it may be twice as far off as the plain pipeline is there.
        int8 has no counterpart, so its error is only reported.
        """
        triplet = self.steps[0][:3]

        def of_plain(precision):
            plain = self.plain(Settings(precision, 3, 0), np.array(triplet))
            return first_gradients(plain.optimiser, partial(plain.learn, [triplet]))

        def of_ours(trainer):
            ((inputs, intact),) = trainer.loader.batches([triplet], 0)
            labels = torch.from_numpy(self.data.labels[triplet]).to(inputs.device)
            step = partial(trainer.optimiser_step.step, 0, inputs, labels, intact)
            return first_gradients(trainer.optimiser_step.optimiser, step)

        in_float32, errors = replace(self.lineup.ours[0], precision="float32"), {}
        with true_float32():
            exact = of_plain("float32")
            if "bfloat16" in self.lineup.precisions:
                errors["plain, bfloat16"] = gradient_error(of_plain("bfloat16"), exact)
            for trainer in map(self.ours, dict.fromkeys([in_float32, *self.lineup.ours])):
                precision = trainer.loader.describer.precision
                errors[f"ours, {precision}"] = error = gradient_error(of_ours(trainer), exact)
                allowed = FLOAT32_ERROR + (0 if precision == "float32" else 2 * errors.get("plain, bfloat16", 0))
                assert error < allowed or precision == "int8", f"the gradients differ: {errors}"
        return errors

    def our_contender(self, runtime):
        trainer = self.ours(runtime)
        if trainer.loader.cache:
            describe_pool(trainer.loader, self.pool, "Filling the cache")

        def run():
            trainer.state = TrainState()
            with true_float32() if runtime.precision == "float32" else nullcontext():
                losses = trainer.train_round()["losses"]
            assert len(losses) == len(self.steps) and None not in losses, losses

        precision = trainer.loader.describer.precision
        return Contender(f"ours, {precision}", precision, True, run)

    def plain_contender(self, settings):
        plain = self.plain(settings)
        return Contender(plain.name, settings.precision, False, partial(plain.train_round, self.steps))


def compare(model, data, config, lineup, repeats, scratch):
    """Yield the results so far, after each case, and before each compilation."""
    trial = [data.path(photo) for photo in range(min(len(data), 1024 if lineup.device == "cuda" else 8))]
    best, cases = [best_settings(model, trial, precision, lineup) for precision in lineup.precisions], {}
    for name, changes in CASES.items():
        case, contenders = Round(model, data, recipe(config, changes), lineup, scratch), []
        facts = {"pool": len(case.pool), "steps": len(case.steps), "gradient_errors": case.gradient_errors()}
        for compiler in dict.fromkeys([None, lineup.compiler]):
            new = [] if compiler else list({each.name: each for each in map(case.our_contender, lineup.ours)}.values())
            new += [case.plain_contender(settings._replace(compiler=compiler)) for settings in best]
            if lineup.compiler:
                race(new, repeats=1)  # builds kernels
            contenders += new
            cases[name] = facts | {"rows": race(contenders, repeats)}
            yield {"size": model.image.sizes[0], "cases": cases}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="as a part of the GPU check")
    parser.add_argument("--classes", type=int, help="in the pool (default: 12, and 512 on a GPU)")
    parser.add_argument("--size", type=int)
    given = parser.parse_args()
    # Compiling the forward and backward passes of three cases would take a CPU longer than all the rest.
    lineup = gpu_lineup()._replace(precisions=["bfloat16"]) if given.gpu else cpu_lineup(compiler=None)
    is_real, tiny = given.gpu and ON_GPU, given.gpu and not ON_GPU
    if tiny:  # the interpreter would take minutes over VGG's 512 channels
        lineup = lineup._replace(ours=[replace(lineup.ours[0], backend="torch")])
    classes = given.classes or (512 if is_real else 2 if tiny else 12)
    changes = SETTINGS | {"train.steps": max(1, classes // 12), "train.batch": min(6, classes // 2)}
    config = seeded_recipe("paper", tiny, changes | ({"image.sizes": [given.size]} if given.size else {}))
    with tempfile.TemporaryDirectory() as scratch:
        photos = write_labelled(Path(scratch, "photos"), classes, tiny)
        model = seeded_model(photos, config, lineup.ours[0])
        for result in compare(model, read_labelled(photos), config, lineup, 2 if is_real else 1, scratch):
            if given.gpu:
                record_gpu("training_round", result)
    if not given.gpu:
        record("training_round", result)


if __name__ == "__main__":
    main()
