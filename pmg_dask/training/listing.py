"""Listing a study's trainings, and refusing before any starts what would fail hours later."""

from collections.abc import Callable, Iterable, Mapping

from pmg_dask._base.files import Folder, Location
from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.models.networks import check_architecture
from pmg_dask.training.datasets import list_dataset
from pmg_dask.training.plan import Training
from pmg_dask.training.settings import Study


def list_trainings(
    study: Study,
    store: Location,
    datasets: str | Iterable[str] | None,
    models: str | Iterable[str] | None,
    replace: bool,
    dry_run: bool,
    say: Callable[[str], None],
) -> list[Training]:
    """The trainings, dataset by dataset. Datasets are downloaded here, once, unless `dry_run`."""
    url = Folder(store).url.rstrip("/")
    checkpoints = Folder(study.checkpoints or f"{url.removesuffix('.zarr')}-checkpoints").url
    if f"{checkpoints}/".startswith(f"{url}/"):
        raise InputError(f"checkpoints need a folder outside the store {url}")
    chosen = _chosen("model", study.models, models)
    for model in chosen.values():
        check_architecture(model.architecture)
    trainings = []
    for dataset, data in _chosen("dataset", study.datasets, datasets).items():
        try:
            listing = list_dataset(
                data.model_copy(update={"download": data.download and not dry_run})
            )
        except InputError as error:
            if not dry_run:
                raise InputError(f"dataset {dataset}: {error}") from error
            say(f"Dataset {dataset} is not ready: {error}")
            fingerprint, images = "", 0
        else:
            fingerprint = listing.fingerprint()
            images = sum(len(split.labels) for split in listing.splits.values())
            for remark in listing.remarks:
                say(remark)
        for name, model in chosen.items():
            trainings += [
                Training(
                    dataset=dataset,
                    name=name,
                    seed=seed,
                    data=data,
                    fingerprint=fingerprint,
                    image_bytes=3 * images * data.size**2,
                    model=model,
                    store=url,
                    checkpoints=checkpoints,
                    checkpoint_seconds=study.checkpoint_seconds,
                    replace=replace,
                )
                for seed in study.seeds
            ]
    return trainings


def _chosen[T](
    kind: str, known: Mapping[str, T], names: str | Iterable[str] | None
) -> dict[str, T]:
    wanted = [names] if isinstance(names, str) else list(names or known)
    for name in wanted:
        if name not in known:
            raise unknown(kind, name, known)
    return {name: known[name] for name in wanted}
