"""Train the MIL head and its refinements on frozen VGG16 fc7 features of Selective Search boxes, on a few classes."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, cast, override

import numpy as np
import torch
import torch.nn.functional as F
import typer
from subsets import restrict_classes, select_per_class
from torch import Tensor, nn

from huwsod.core.boxes import Array, GroundTruth
from huwsod.core.error_analysis import classify_errors
from huwsod.core.files import get_cache_directory, load_cached_array
from huwsod.core.hardware import CPU, autocast, parallel_map, seeded
from huwsod.core.images import content_digest, get_image_size, load_image
from huwsod.core.metrics import compute_proposal_recall, score_detections
from huwsod.data.datasets import Dataset
from huwsod.data.proposals import run_cached_selective_search
from huwsod.data.reading import open_dataset
from huwsod.features.convnets import ConvBackbone, to_pixel_tensor
from huwsod.pipeline.tasks import Batches, Schedule, Task
from huwsod.regions.ccr import resize_shorter_side
from huwsod.regions.conv_teacher import ConvRegionTeacher
from huwsod.regions.examples import Example
from huwsod.regions.network import RegionNetwork
from huwsod.regions.ssopg import Proposals
from huwsod.regions.teacher import to_pixel_rows
from huwsod.training.catalogue import get_recipe
from huwsod.training.loop import fit
from results import store_row

MIN_IMAGE_SIZE, MAX_PROPOSALS = 448, 400
MIN_CACHED_PROPOSAL_SIZE = 32  # in pixels of the original image
MIN_PROPOSAL_SIZE = 48  # in pixels of the resized image
FC7_CHANNELS, FEATURE_SCALE = 4096, 20
PUBLISHED_MAP = {"wsddn": 34.8, "oicr": 41.2, "pcl": 43.5}


class ImageFeatures(NamedTuple):
    fc7: Tensor  # (R, FC7_CHANNELS)
    proposals: Tensor  # (R, 5) boxes in pixels of the original image, and scores
    size: tuple[int, int]
    tags: Tensor
    ground_truth: GroundTruth


class PrecomputedFeatureNetwork(RegionNetwork):
    """Takes the proposals' fc7 features in place of feature maps."""

    @override
    def extract_roi_features(self, maps: Tensor, proposals: Proposals, *, with_context: bool) -> Tensor:
        # One dropout mask for all of an image's proposals: sampling one for each would take most of the step.
        dropout_mask = F.dropout(torch.ones(maps.shape[-1]), 0.5, self.training)
        return cast(Tensor, self.box_head(maps.float() * dropout_mask)[None])


def get_teacher(method: str) -> ConvRegionTeacher:
    return cast(ConvRegionTeacher, get_recipe(f"{method}-vgg16").teacher)


def extract_features(dataset: Dataset) -> list[ImageFeatures]:
    teacher, backbone = get_teacher("wsddn"), cast(ConvBackbone, get_recipe("wsddn-vgg16").backbone.load(CPU))
    network = teacher.build_model(backbone, 1).eval()

    def compute_fc7(path: Path, rows_normalized: Array) -> Array:
        view = resize_shorter_side(load_image(path), MIN_IMAGE_SIZE, 2 * MIN_IMAGE_SIZE)
        rows = to_pixel_rows(rows_normalized, view.size)
        level_indices = torch.zeros(1, len(rows), dtype=torch.long)
        proposals = Proposals(rows[None, :, :4], rows[None, :, 4], level_indices, level_indices == 0)
        with autocast(CPU):
            maps = backbone.compute_maps(to_pixel_tensor(view), teacher.network.rates)
            return np.asarray(network.extract_roi_features(maps, proposals, with_context=False)[0, 0].half().numpy())

    def load_image_features(index: int) -> ImageFeatures:
        path, ground_truth = dataset.images.paths[index], (dataset.ground_truths or ())[index]
        rows_normalized, size = run_cached_selective_search(path), get_image_size(path)
        min_sides = ((rows_normalized[:, 2:4] - rows_normalized[:, :2]) * size).min(1)
        rows_normalized = rows_normalized[min_sides >= MIN_CACHED_PROPOSAL_SIZE][:MAX_PROPOSALS]
        cache_path = get_cache_directory() / f"fc7-{MIN_IMAGE_SIZE}-{MAX_PROPOSALS}" / f"{content_digest(path)}.npy"
        fc7 = torch.from_numpy(load_cached_array(cache_path, lambda: compute_fc7(path, rows_normalized)))
        tags = torch.from_numpy(dataset.images.tags[index])
        return ImageFeatures(fc7, to_pixel_rows(rows_normalized, size), size, tags, ground_truth)

    return list(parallel_map(load_image_features, range(len(dataset.images)), "Extracting fc7"))


def preprocess_features(image: ImageFeatures, mean_feature: Tensor) -> ImageFeatures:
    """Drop the proposals under MIN_PROPOSAL_SIZE, and normalize and center the features of the others."""
    min_sides = (image.proposals[:, 2:4] - image.proposals[:, :2]).amin(1)
    keep = min_sides * MIN_IMAGE_SIZE >= MIN_PROPOSAL_SIZE * min(image.size)
    fc7 = FEATURE_SCALE * (F.normalize(image.fc7[keep].float()) - mean_feature)
    return ImageFeatures(fc7.bfloat16(), image.proposals[keep], image.size, image.tags, image.ground_truth)


class Variant(NamedTuple):
    method: str
    hidden_sizes: tuple[int, ...] = ()  # a small layer can stand in for the papers' training of fc6 and fc7
    epochs: int = 20
    uses_ground_truth: bool = False
    ignore_iou_threshold: float = 0  # PCL's paper trains on all the background


VARIANTS = {
    **{method: Variant(method) for method in PUBLISHED_MAP},
    "pcl, ignoring far background": Variant("pcl", ignore_iou_threshold=0.1),
    "oicr, 4 epochs": Variant("oicr", epochs=4),
    "oicr, with a trained layer": Variant("oicr", (256,)),
    "oicr, with that layer and ground-truth boxes": Variant("oicr", (256,), uses_ground_truth=True),
}


def train_network(variant: Variant, images: Sequence[ImageFeatures]) -> RegionNetwork:
    method, hidden_sizes, epochs, uses_ground_truth, ignore_iou_threshold = variant
    published_settings = get_teacher(method).network
    settings = copy.replace(published_settings, bins=1, hidden=hidden_sizes, dropout=0, far=ignore_iou_threshold)
    with seeded(0):
        network = PrecomputedFeatureNetwork(
            nn.Identity(), FC7_CHANNELS, FC7_CHANNELS, ConvBackbone.stride, len(images[0].tags), settings
        )

    def compute_losses(model: nn.Module, indices: list[int], step: int) -> dict[str, Tensor]:
        fc7, proposals, size, tags, ground_truth = images[indices[0]]
        targets = None
        if uses_ground_truth:
            targets = torch.tensor(np.column_stack([ground_truth.boxes, ground_truth.labels])).float()
        return dict(model([Example([fc7[None]], size, tags, proposals, targets, is_annotated=uses_ground_truth)]))

    batches = Batches([(0,)] * len(images), 2, 0, micro_batch_size=1)
    schedule = Schedule(batches.count_steps(epochs, 1), 1e-3, weight_decay=0.05)
    fit(network, Task(method, batches, compute_losses, range(len(images))), schedule)
    return network


def score_network(
    network: RegionNetwork, images: Sequence[ImageFeatures], class_names: Sequence[str]
) -> dict[str, object]:
    detections = [network.detect(fc7[None], size, proposals).to_pixels(size) for fc7, proposals, size, *_ in images]
    ground_truths = [image.ground_truth for image in images]
    scores = score_detections(detections, ground_truths, class_names)
    top_errors = np.concatenate([*map(classify_errors, (boxes[:1] for boxes in detections), ground_truths)])
    error_types = "part_domination", "localization", "grouped_instances"
    error_rates = {f"Best box: {name.replace('_', ' ')}, %": 100 * (top_errors == name).mean() for name in error_types}
    return {"Val mAP": scores.mAP, "Val CorLoc": scores.corloc} | error_rates


def main(data: str, row_pattern: Annotated[str, typer.Option("--rows")] = "") -> None:
    class_names = open_dataset(data, "train").images.classes[1::4]
    splits = [
        extract_features(select_per_class(image_count)(restrict_classes(open_dataset(data, split), class_names)))
        for split, image_count in (("train", 120), ("val", 40))
    ]
    mean_feature = torch.stack([F.normalize(image.fc7.float()).mean(0) for image in splits[0]]).mean(0)
    print(f"{', '.join(class_names)}: {len(splits[0])} and {len(splits[1])} images")
    train_images, val_images = ([preprocess_features(image, mean_feature) for image in images] for images in splits)
    proposals = [image.proposals[:, :4].numpy() for image in val_images]
    recall = compute_proposal_recall(proposals, [image.ground_truth for image in val_images])
    for name in filter(re.compile(row_pattern).search, VARIANTS):
        row = score_network(train_network(VARIANTS[name], train_images), val_images, class_names)
        row |= {"Proposal recall": 100 * recall, "Published test mAP": PUBLISHED_MAP.get(name, "")}
        store_row("vgg-heads", name, row, list(VARIANTS))


if __name__ == "__main__":
    typer.run(main)
