"""Time prediction against two baselines and the processor's peak throughput, and time each command, in one run."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
import torch
import typer
from PIL import Image
from torchvision.models.detection import fasterrcnn_resnet50_fpn
from torchvision.transforms.functional import to_tensor

import huwsod
from huwsod.core.hardware import CPU, has_bfloat16, parallel_map
from huwsod.core.images import get_image_size, load_image
from huwsod.data.reading import open_dataset
from huwsod.features.hub import load_pretrained
from huwsod.features.int8 import Int8Linear
from huwsod.students.dense import PatchDetector
from results import store_row

HAS_BFLOAT16 = has_bfloat16(CPU)
FLOAT_DTYPE = torch.bfloat16 if HAS_BFLOAT16 else torch.float32
MATRIX_SIZE, PRODUCTS_PER_CORE = 2048, 4  # for the peak throughput
MAX_INT8_WEIGHT = 63

type Benchmark = Callable[[], object]


def measure_min_seconds(benchmarks: Mapping[str, Benchmark], repeat_count: int = 2) -> dict[str, float]:
    """The fastest time of each benchmark. They are interleaved, so that background load affects all alike."""
    seconds = [[timeit.timeit(function, number=1) for function in benchmarks.values()] for _ in range(repeat_count)]
    return dict(zip(benchmarks, np.min(seconds, 0).tolist()))


def run_in_parallel(function: Callable[[Any], object], items: Sequence[Any]) -> None:
    list(parallel_map(function, items))


def estimate_peak_seconds(detector: huwsod.Detector, paths: list[Path]) -> float:
    """The time of the backbone's matrix products at the throughput of one large product on each core."""
    backbone, shape = detector.backbone, (MATRIX_SIZE, MATRIX_SIZE)
    float_matrix, byte_matrix = torch.randn(shape).to(FLOAT_DTYPE), torch.randint(256, shape, dtype=torch.uint8)
    int8_layer = Int8Linear(torch.randn(shape), None, MAX_INT8_WEIGHT)
    kernels = {"int8": lambda _: int8_layer(byte_matrix).shape, "float": lambda _: (float_matrix @ float_matrix).shape}
    product_count = PRODUCTS_PER_CORE * torch.get_num_threads()
    benchmarks = {name: partial(run_in_parallel, kernel, range(product_count)) for name, kernel in kernels.items()}
    seconds = measure_min_seconds(benchmarks, repeat_count=5)
    grid_sizes = [backbone.get_grid_size(get_image_size(path)) for path in paths]
    token_counts = np.prod(grid_sizes, 1) + backbone.model.num_prefix_tokens
    # Multiply-accumulates per block: the linear layers run in int8, and attention in floating point.
    linear_macs = (12 * token_counts * backbone.channels**2).sum()
    attention_macs = (2 * token_counts**2 * backbone.channels).sum()
    block_seconds = (linear_macs * seconds["int8"] + attention_macs * seconds["float"]) / (
        product_count * MATRIX_SIZE**3
    )
    return float(len(backbone.model.blocks) * block_seconds)


def benchmark_prediction(paths: list[Path]) -> None:
    detector = huwsod.load(device="cpu")
    backbone = detector.backbone
    vit = load_pretrained(backbone.settings.name, {"dynamic_img_size": True}).to(FLOAT_DTYPE)
    # Its run time does not depend on its weights, so none are downloaded.
    rcnn = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None).eval()
    rcnn_paths = paths[: 2 * torch.get_num_threads()]

    def detect_with_timm(path: Path) -> object:
        w, h = backbone.get_grid_size((image := load_image(path)).size)
        image = image.resize((w * backbone.stride, h * backbone.stride), Image.Resampling.BICUBIC)
        tokens = vit.forward_features(backbone.normalize_pixels(torch.from_numpy(np.array(image))).to(FLOAT_DTYPE))
        return cast(PatchDetector, detector.model).detect(tokens[0, vit.num_prefix_tokens :].unflatten(0, (h, w)))

    benchmarks: dict[str, Benchmark] = {
        "fast": lambda: detector.predict(paths),
        "the same head on timm's own backbone": lambda: run_in_parallel(detect_with_timm, paths),
        "fasterrcnn_resnet50_fpn": lambda: run_in_parallel(
            lambda path: rcnn([to_tensor(load_image(path))]), rcnn_paths
        ),
    }
    timings = measure_min_seconds(benchmarks)
    timings["fasterrcnn_resnet50_fpn"] *= len(paths) / len(rcnn_paths)
    timings["the backbone's products at the peak"] = estimate_peak_seconds(detector, paths)
    for name, seconds in timings.items():
        row = {
            "Images a second": len(paths) / seconds,
            "fast's speed as a multiple": f"{seconds / timings['fast']:.2f}",
        }
        store_row("prediction" if HAS_BFLOAT16 else "prediction-avx2", name, row)


def benchmark_commands(data: str, image_path: Path, detections: Path | None) -> None:
    def make_python_call(*arguments: object) -> Benchmark:
        return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)

    make_cli_call = partial(make_python_call, Path(sys.executable).with_name("huwsod"))
    with tempfile.TemporaryDirectory() as directory:
        load_image(image_path).resize((4000, 3000)).save(large_path := Path(directory, "large.jpg"))
        benchmarks = {
            "`python -c 'import torch'`": make_python_call("-c", "import torch"),
            "`huwsod --help`": make_cli_call("--help"),
            "`huwsod predict`, one photo": make_cli_call("predict", image_path),
            "`huwsod predict`, one photo of 12 megapixels": make_cli_call("predict", large_path),
            "`huwsod check`, trainval": make_cli_call("check", data),
        }
        detector, explorer = huwsod.load(), huwsod.explore(data=data, max_images=100)
        benchmarks |= {
            "`huwsod.load()`": huwsod.load,
            "`detector.predict`, one photo": lambda: detector.predict(image_path),
            "`detector.predict`, one photo of 12 megapixels": lambda: detector.predict(large_path),
            "`huwsod.explore`, opening on 100 cached images": lambda: huwsod.explore(detector, data, max_images=100),
            "`huwsod.explore`, to another image and back": lambda: explorer.responds_to(image=50),
        }
        if detections:
            evaluate = make_cli_call("evaluate", data, "--detections", detections)
            benchmarks["`huwsod evaluate --detections`, test"] = evaluate
        for name, seconds in measure_min_seconds(benchmarks).items():
            store_row("commands", name, {"Seconds": f"{seconds:.2f}"})


def main(
    data: str,
    image_count: Annotated[int, typer.Option("--images", help="The number of test images to predict.")] = 100,
    detections: Annotated[Path | None, typer.Option(help="Stored detections on the test split, to score.")] = None,
    with_commands: Annotated[bool, typer.Option("--commands/--no-commands")] = True,
) -> None:
    paths = list(open_dataset(data, purpose="score").images.paths[:image_count])
    benchmark_prediction(paths)
    if with_commands:
        benchmark_commands(data, paths[0], detections)


if __name__ == "__main__":
    typer.run(main)
