"""Time the region network's training against another checkout of the package, in one run."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from results import store_row

ROOT = Path(__file__).resolve().parents[1]
# It uses only the public interface, which every version has. Each optimizer step is timed by a hook.
TRAINING_SCRIPT = """
import json, os, sys, time
import huwsod
from torch.optim.optimizer import register_optimizer_step_post_hook

data, recipe, overrides, step_count, out = json.loads(sys.argv[1])
timestamps = []

def record_step(optimizer, *_):
    if sum(len(group["params"]) for group in optimizer.param_groups) > 2:  # not the patch classifier's
        timestamps.append(time.perf_counter())
    if len(timestamps) > step_count:
        print(json.dumps(timestamps), flush=True)
        os._exit(0)

register_optimizer_step_post_hook(record_step)
huwsod.train(data, recipe=recipe, set=overrides, out=out, device="cpu")
"""
UNTIMED_STEPS = 3


def measure_throughput(checkout: Path, data: Path, recipe: str, batch_size: int, image_count: int) -> float:
    overrides = {"train.batch": batch_size, "network.aeopg.warmup": 0, "network.ccr.strong": 0, "mil.steps": 50}
    with tempfile.TemporaryDirectory() as directory:
        step_count = UNTIMED_STEPS + image_count // batch_size
        arguments = json.dumps([str(data.resolve()), recipe, overrides, step_count, "run"])
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        command = [sys.executable, "-c", TRAINING_SCRIPT, arguments]
        output = subprocess.check_output(command, cwd=directory, env=environment)
    return batch_size / float(np.diff(json.loads(output)[UNTIMED_STEPS:]).mean())


def main(
    data: Path,
    baseline: Annotated[Path, typer.Argument(help="A checkout in which this network is the recipe huwsod.")],
    image_count: Annotated[int, typer.Option("--images")] = 160,
) -> None:
    for batch_size in 2, 8:
        before = measure_throughput(baseline, data, "huwsod", batch_size, image_count)
        after = measure_throughput(ROOT, data, "huwsod-patches", batch_size, image_count)
        row = {"One image at a time": before, "Batched": after, "Ratio": after / before}
        store_row("regions", f"train.batch={batch_size}", row)


if __name__ == "__main__":
    typer.run(main)
