"""Finding each trained network of a store, and improving them here or on a cluster."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pmg_dask._base.axes import describe
from pmg_dask._base.files import Location
from pmg_dask._base.splits import is_training
from pmg_dask.analysis.final_runs import at_the_end, by_model
from pmg_dask.diagnosis.remedies.choosing import best_remedy
from pmg_dask.diagnosis.remedies.remedy import Remedy
from pmg_dask.diagnosis.remedies.requests import Request
from pmg_dask.errors import InputError, PmgError
from pmg_dask.measures.settings import Settings
from pmg_dask.pipeline.in_memory import measure_here
from pmg_dask.plan.cost import WORKER_BYTES, Demand
from pmg_dask.plan.recipe import Recipe
from pmg_dask.plan.selection import Selection, selected_runs
from pmg_dask.results import remedy_data
from pmg_dask.results.folder import ResultsFolder
from pmg_dask.results.remedy_data import Diagnosed
from pmg_dask.runtime.settings import ClusterSettings
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import Run, run_path
from pmg_dask.store.sources import Source

if TYPE_CHECKING:
    from distributed import Client


class Network(NamedTuple):
    """One seed of one model, at its last layer and epoch."""

    training: Run
    held_out: Run | None
    diagnosed: Diagnosed | None = None  # if a sweep has done that

    def improve(self, source: Source, request: Request, gpu: bool) -> Remedy:
        training, held_out = self.training, self.held_out
        remedy_data.check_logits(training)
        objective = request.objective_for(source.extras(training)["column_names"].tolist())
        if held_out and not all(each.is_offsets for each in request.candidates):
            _check_same_features(training, held_out)
        data = remedy_data.data_of(source, training, held_out, self._diagnosed(source, gpu))
        remedy = best_remedy(data, request.candidates, objective, gpu, request.training_only)
        axes = {axis: value for axis, value in training.axes.items() if axis != "split"}
        return replace(remedy, verdict=remedy.verdict.model_copy(update={"axes": axes}))

    def _diagnosed(self, source: Source, gpu: bool) -> Diagnosed:
        if self.diagnosed:
            return self.diagnosed
        recipe = Recipe(Settings(measures=("purity",)))
        tally = measure_here([self.training], source, recipe, gpu).tally
        if not (diagnosed := remedy_data.diagnosed_in(tally, self.training)):
            why = tally.reasons()[0][0]["purity"]
            raise InputError(f"remedies rest on each class's purity, and there is none: it {why}")
        return diagnosed


def _check_same_features(training: Run, held_out: Run) -> None:
    if (training.width, training.axes.get("layer")) != (held_out.width, held_out.axes.get("layer")):
        raise InputError(
            f"the embeddings must be of one layer, and {describe(training.axes)} has "
            f"{training.width} features where {describe(held_out.axes)} has {held_out.width}"
        )


def improve_store(
    location: Location,
    selection: Selection,
    request: Request,
    settings: ClusterSettings,
    say: Callable[[str], None],
    client: Client | None = None,
    results: Location | None = None,
) -> Iterator[Remedy]:
    """`location` is a store, or the results of a sweep of it. Any such `results` save a search."""
    only, swept = None, ResultsFolder(results).tally("purity") if results else None
    if own_store := ResultsFolder(location).store():
        swept = ResultsFolder(location).tally("purity")
        location, only = own_store, [run.axes for run in swept.runs]
    store = Store(location)
    runs = selected_runs(store, selection, only)
    networks = [
        Network(
            run,
            remedy_data.held_out_run(run, runs),
            remedy_data.diagnosed_in(swept, run) if swept else None,
        )
        for run in _final_training_runs(runs)
    ]
    demand = _demand(store, networks)
    is_worth_it = len(networks) > 1 and demand.seconds > _LEAST_SECONDS
    if client or settings.cluster or settings.workers or is_worth_it or _has_gpus(settings):
        yield from _on_cluster(networks, request, settings, demand, say, client)
    else:
        yield from (network.improve(store, request, gpu=False) for network in networks)


def _final_training_runs(runs: Sequence[Run]) -> list[Run]:
    training = [run for run in runs if is_training(run.axes.get("split", ""))]
    if not training:
        raise InputError(
            "remedies are fitted to training data, and no run is of a split such as 'train': "
            "import one with --split train"
        )
    final = [training[i] for each in by_model(training) for i in at_the_end(training, each).groups]
    for run in final:
        remedy_data.check_logits(run)
    return final


_LEAST_SECONDS = 10  # of work, for which a cluster is started unasked


def _has_gpus(settings: ClusterSettings) -> bool:
    if not importlib.util.find_spec("dask_cuda"):  # which spares others the import of Dask
        return False
    from pmg_dask.runtime.clusters.local import count_gpus

    return count_gpus(settings) > 0


def _demand(store: Store, networks: Sequence[Network]) -> Demand:
    """Rough figures, from the rows that are held at once."""

    def rows(network: Network) -> int:
        runs = filter(None, (network.training, network.held_out))
        return sum(min(sum(run.sizes), remedy_data.MOST_ROWS) for run in runs)

    def memory(network: Network) -> int:
        return 2 * WORKER_BYTES + rows(network) * (12 * network.training.width + 5000)

    largest = max(networks, key=memory)
    return Demand(
        store.url,
        tasks=len(networks),
        seconds=3e-4 * sum(map(rows, networks)),
        worker_bytes=memory(largest),
        host_bytes=memory(largest),
        largest=f"improving {describe(largest.training.axes)}",
        remedy="store fewer features",
        probe_file=f"{run_path(largest.training.axes)}/zarr.json",
    )


def _on_cluster(
    networks: Sequence[Network],
    request: Request,
    settings: ClusterSettings,
    demand: Demand,
    say: Callable[[str], None],
    client: Client | None,
) -> Iterator[Remedy]:
    """In the networks' order. One that fails is reported once the others have been given."""
    from pmg_dask.runtime.clusters import kinds
    from pmg_dask.runtime.long_jobs import Jobs

    jobs = [partial(_job, network, demand.folder, request) for network in networks]
    with kinds.start(settings, demand, client, say) as cluster:
        say(f"Running on {cluster.description}. Dashboard: {cluster.dashboard}")
        with closing(Jobs(cluster, demand, jobs, name="improve").run()) as ticks:
            ends = sorted((end for tick in ticks for end in tick), key=lambda end: end.job)
    yield from (end.result for end in ends if end.error is None)
    if failed := [f"{describe(networks[x.job].training.axes)}: {x.error}" for x in ends if x.error]:
        raise PmgError("; ".join(failed))


def _job(network: Network, store: str, request: Request, device: str, report: object) -> Remedy:
    return network.improve(Store(store), request, gpu=device != "cpu")
