"""Extraction beside a plain PyTorch inference loop, and its memory as the dataset grows.

python -m benchmarks.extraction IMAGES [--architecture resnet18] [--images 50000]
python -m benchmarks.extraction --memory

Both loops run the same network, with random weights, on the same kind of loader. The plain loop
keeps its features in memory; extraction's time includes writing the store.
"""

import argparse
import resource
import statistics
import tempfile
import time
from pathlib import Path

import timm
import torch
import torchvision
from torch.utils.data import DataLoader, Subset

from pmg_dask.models import ImageFolder, extract


def plain(network, loader, device):
    features, predictions = [], []
    with torch.inference_mode():
        for images, _ in loader:
            maps = network.forward_features(images.to(device, non_blocking=True))
            pooled = network.forward_head(maps, pre_logits=True)
            features.append(pooled.cpu())
            predictions.append(network.get_classifier()(pooled).argmax(1).cpu())
    return torch.cat(features), torch.cat(predictions)


def throughput(given):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    on_gpu = device.type == "cuda"
    classes = ImageFolder(given.folder).classes
    network = timm.create_model(given.architecture, num_classes=len(classes)).eval().to(device)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    def seconds(ours, most):
        images = (ImageFolder if ours else torchvision.datasets.ImageFolder)(
            given.folder, transform
        )
        images = Subset(images, range(0, len(images), max(1, len(images) // most)))
        loader = DataLoader(images, 64, num_workers=12 * on_gpu, pin_memory=on_gpu)
        with tempfile.TemporaryDirectory() as store:
            start = time.perf_counter()
            if ours:
                extract(network, loader, store, class_names=classes, progress=False)
            else:
                plain(network, loader, device)
            return (time.perf_counter() - start) / len(images)

    for ours in False, True:
        seconds(ours, 64)
    pairs = []
    for _ in range(given.repeats):
        pairs.append([seconds(ours, given.images) for ours in (False, True)])
        print("plain loop {:,.1f}, extraction {:,.1f}".format(*(1 / each for each in pairs[-1])))
    theirs, ours = (1 / statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"{given.architecture} on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}")
    print(
        f"plain loop {theirs:,.1f} images/s, extraction {ours:,.1f} images/s: {ours / theirs:.1%}"
    )


def memory(width=512, batch=250):
    for rows in 50_000, 200_000, 800_000:
        labels = torch.arange(rows).remainder(1000).split(batch)
        with tempfile.TemporaryDirectory() as store:
            batches = ((torch.rand(batch, width), each) for each in labels)
            extract(torch.nn.Identity(), batches, store, progress=False)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"{rows:,} rows, {4 * rows * width / 2**20:,.0f} MiB: peak memory {peak:,.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--architecture", default="resnet18")
    parser.add_argument("--images", type=int, default=50_000, help="about this many")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", action="store_true")
    given = parser.parse_args()
    if given.memory:
        memory()
    elif given.folder:
        throughput(given)
    else:
        parser.error("give a folder of images, or --memory")
