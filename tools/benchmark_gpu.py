"""Run every recipe briefly on a GPU, and time prediction and training there."""

import copy
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from recipe_overrides import get_minimal_overrides
from torch import nn

import huwsod
from huwsod.core.hardware import get_compute_dtype, resolve_device
from huwsod.data.datasets import Dataset
from huwsod.data.demo import write_scenes
from huwsod.data.reading import open_dataset
from huwsod.features.hub import load_pretrained
from huwsod.pipeline.annotations import GroundTruthTeacher
from huwsod.pipeline.stages import TeacherInputs, TrainingContext
from huwsod.pipeline.tasks import History
from huwsod.training.catalogue import get_recipe
from huwsod.training.loop import Schedule, Task, fit
from results import store_row

TIMED_STEPS, UNTIMED_STEPS = 24, 8


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start_time


def store_timing(name: str, images_per_second: float) -> None:
    store_row("gpu", name, {"Images a second": images_per_second, "Peak GB": torch.cuda.max_memory_allocated() / 1e9})
    torch.cuda.reset_peak_memory_stats()


def time_prediction(paths: Sequence[Path], device: torch.device) -> None:
    detector = huwsod.load(device=device)
    detector.predict(paths)  # cuDNN selects its kernels for each shape
    store_timing("`predict`, from files", len(paths) / measure_seconds(lambda: detector.predict(paths)))
    vit = load_pretrained(detector.backbone.settings.name, {"dynamic_img_size": True})
    batch = torch.randn(64, 3, 336, 448, device=device, dtype=get_compute_dtype(device))
    vit.to(batch)
    seconds = min(measure_seconds(lambda: vit.forward_features(batch)) for _ in range(5))
    store_timing("timm's backbone alone, batch 64 on the GPU", len(batch) / seconds)


def time_full_size_steps(name: str, dataset: Dataset, device: torch.device, *, prefetch: bool) -> None:
    recipe, timestamps = get_recipe(name), []
    if recipe.student:  # to time the second phase alone
        teacher = GroundTruthTeacher().prepare(TeacherInputs(dataset, huwsod.load, huwsod.train))
        recipe = copy.replace(recipe, teacher=teacher, refinement=None)
    else:
        recipe = recipe.apply_overrides({"network.aeopg.warmup": 0})

    def record_time(step: int) -> None:
        torch.cuda.synchronize()
        timestamps.append(time.perf_counter())
        if len(timestamps) > UNTIMED_STEPS + TIMED_STEPS:
            raise StopIteration

    def run_loop(model: nn.Module, task: Task, schedule: Schedule, *, seed: int, device: torch.device) -> History:
        timed_task = copy.replace(task, after_step=record_time, announce_duration=False)
        if (load_example := task.load_example) and not prefetch:

            def load_and_compute(model: nn.Module, indices: list[int], step: int) -> Any:
                return task.compute_losses(model, [*map(load_example, indices)], step)

            timed_task = copy.replace(timed_task, load_example=None, compute_losses=load_and_compute)
        return fit(model, timed_task, schedule, seed=seed, device=device)

    backbone = recipe.backbone.load(device)
    model = recipe.detector_stage.build_model(backbone, len(dataset.images.classes))
    with suppress(StopIteration):
        recipe.learn(model, TrainingContext(dataset.images, backbone, run_loop, device=device))
    images_per_second = recipe.values()["train.batch"] / np.diff(timestamps[UNTIMED_STEPS:]).mean()
    store_timing(f"training `{name}`{'' if prefetch else ', without prefetching'}", images_per_second)


def main(
    data: Annotated[str | None, typer.Argument(help="A data set with boxes. By default, generated scenes.")] = None,
    run_recipes: Annotated[bool, typer.Option("--recipes/--no-recipes")] = True,
) -> None:
    device = resolve_device("cuda")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HUWSOD_CACHE"] = str(Path(directory, "cache"))
        few_scenes = write_scenes(Path(directory, "few"), train=4, test=1)
        for name in huwsod.recipes() if run_recipes else ():
            detector = huwsod.train(few_scenes, recipe=name, set=get_minimal_overrides(name), out=Path(directory, name))
            detector.predict(few_scenes / "JPEGImages")
            print(f"{name}: trains and predicts on {torch.cuda.get_device_name()}", flush=True)
        dataset = open_dataset(data or write_scenes(Path(directory, "scenes"), train=400, test=0))
        torch.cuda.reset_peak_memory_stats()
        time_prediction(dataset.images.paths[:500], device)
        seconds = measure_seconds(lambda: huwsod.train(dataset, out=Path(directory, "run")))
        store_timing("`train`, default recipe, cold cache", len(dataset.images) / seconds)
        for name in "huwsod-vgg16", "pgtrnet-r50":
            for prefetch in True, False:
                time_full_size_steps(name, dataset, device, prefetch=prefetch)


if __name__ == "__main__":
    typer.run(main)
