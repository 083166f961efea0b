import numpy as np
import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU: torch finds none")
    return request.param


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """train/ and test/, each with noisy 16 × 16 images of three colours."""
    from PIL import Image

    root, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for split, n in ("train", 12), ("test", 6):
        for name, channel in ("blue", 2), ("green", 1), ("red", 0):
            (root / split / name).mkdir(parents=True)
            for i in range(n):
                pixels = rng.integers(0, 128, (16, 16, 3)) + 127 * (np.arange(3) == channel)
                Image.fromarray(pixels.astype("u1")).save(root / split / name / f"{i:02}.png")
    return root
