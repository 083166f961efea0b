"""Further plans: other k, τ and sample sizes for sensitivity, and halves for intervals."""

from dataclasses import replace

from pmg_dask.measures.settings import Sensitivity
from pmg_dask.plan.cells import Plan

SPLITS = 6
"""How many times each class is cut in two for its intervals."""


def halves_of(plan: Plan) -> list[Plan]:
    """Plans of which the first and second share no row of a class, and so on."""
    moved = plan.recipe.moved_by("sample_size")
    if not plan.recipe.settings.intervals or not moved:
        return []
    recipe = plan.recipe.changed(measures=moved, null_cloud=False)
    return [replace(plan, recipe=recipe, half=half) for half in range(1, 2 * SPLITS + 1)]


def variants_of(plan: Plan) -> dict[tuple[str, float], Plan]:
    """A plan for each setting and value, the one in use included, of the measures it moves."""
    recipe = plan.recipe
    settings = recipe.settings
    if not settings.sensitivity:
        return {}
    sizes = [common.points for common in plan.sizes if common]
    size = min(sizes or [cell.size for cell in plan.cells])
    usual = Sensitivity(
        k=(10, 20, 40),
        curvature_k=(settings.curvature_k * 3 // 2,),
        tau=(0.05, 0.1),
        fine_tau=(0.005, 0.01, 0.02),
        sample_size=tuple(n for n in (size // 2, size * 3 // 4) if n >= 4),
    )
    asked = usual if settings.sensitivity is True else settings.sensitivity
    plans = {}
    for setting, values in asked:
        moved = recipe.moved_by(setting)
        current = size if setting == "sample_size" else getattr(settings, setting)
        for value in sorted({*values, current}) if values and moved else ():
            change = {} if value == current else {setting: value}
            varied = recipe.changed(measures=moved, sensitivity=False, null_cloud=False, **change)
            plans[setting, value] = replace(plan, recipe=varied)
    return plans
