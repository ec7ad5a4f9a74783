"""Train the default recipe on generated data sets of growing size, and report the time and the peak memory of each."""

import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import timm
import typer
from PIL import Image
from timm.models import save_for_hf

import huwsod
from huwsod.features.backbones import BackboneSettings
from results import store_row

IMAGE_SIZE, OBJECT_SIZE = 56, 28
# Tiny images and short schedules, so that the image count and the class count dominate the cost.
OVERRIDES: dict[str, float] = {"backbone.size": IMAGE_SIZE, "backbone.attention_blocks": 0, "mil.steps": 15}
OVERRIDES |= {"head.width": 16, "head.epochs": 1, "head.least_steps": 1, "head.batch": 32}
OVERRIDES |= {"views.share": 0.1, "views.at_least": 0}


def write_dataset(directory: Path, num_images: int, num_classes: int) -> Path:
    """Write images of noise with a square of their class's color. Returns the path of the tag table."""
    rng, rows = np.random.default_rng(0), ["image,tags"]
    colors = rng.integers(256, size=(num_classes, 3))
    for index in range(num_images):
        pixels = rng.integers(100, 156, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        top, left = rng.integers(IMAGE_SIZE - OBJECT_SIZE, size=2)
        pixels[top : top + OBJECT_SIZE, left : left + OBJECT_SIZE] = colors[index % num_classes]
        Image.fromarray(pixels).save(directory / f"{index}.jpg")
        rows.append(f"{index}.jpg,class {index % num_classes}")
    (directory / "tags.csv").write_text("\n".join(rows), encoding="utf-8")
    return directory / "tags.csv"


def measure_training(num_images: int, num_classes: int, backbone_name: str) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HUWSOD_CACHE"] = f"{directory}/.cache"
        table_path, start_time = write_dataset(Path(directory), num_images, num_classes), time.process_time()
        huwsod.train(
            table_path, set=OVERRIDES | {"backbone.name": backbone_name}, out=f"{directory}/.run", device="cpu"
        )
        seconds, peak_kilobytes = time.process_time() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "Processor seconds": round(seconds),
        "Milliseconds an image": 1000 * seconds / num_images,
        "Peak GB": peak_kilobytes / 1e6,
    }


def write_backbone(directory: Path) -> str:
    """Write a transformer of one block and the default embed_dim, with random weights. Returns its timm name."""
    arguments: dict[str, Any] = {"depth": 1, "mlp_ratio": 1, "img_size": IMAGE_SIZE}
    vit = timm.create_model(BackboneSettings().name.partition(".")[0], **arguments)
    save_for_hf(vit, str(directory), model_args=arguments, safe_serialization=True)
    return f"local-dir:{directory}"


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        backbone_name = write_backbone(Path(directory))
        for num_images, num_classes in (5000, 1000), (50_000, 1000):
            # ru_maxrss cannot be reset, so each measurement needs a new process.
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                row = executor.submit(measure_training, num_images, num_classes, backbone_name).result()
            store_row("scale", f"{num_images:,} images, {num_classes:,} classes", row)


if __name__ == "__main__":
    typer.run(main)
