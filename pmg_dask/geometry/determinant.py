"""The paper's curvature estimator taken literally, for comparison with the default ones."""

from pmg_dask._base.arrays import Array, namespace
from pmg_dask.geometry.curvature import RANK_CUTOFF
from pmg_dask.geometry.neighbourhoods import Neighbourhoods


def local_determinants(around: Neighbourhoods, k: int) -> Array:
    """Two rows, one column per point: det θ times the radius to the m-th power, and m.

    With m = rank − 1 there are more unknowns than neighbours, so θ is the solution of least norm.
    It is a weighted sum of the neighbours' ooᵀ, and the weights solve a k × k system.
    """
    xp = namespace(around.radii)
    step = max(1, 2**21 // k**2)
    blocks = [slice(start, start + step) for start in range(0, len(around), step)]
    return xp.concatenate([_block(around, k, block) for block in blocks], axis=1)


def _block(around: Neighbourhoods, k: int, block: slice) -> Array:
    xp = namespace(around.radii)
    radii = around.radii[block, :k].astype(xp.float64)
    usable = xp.isfinite(radii[:, -1:]) & (radii[:, -1:] > 0)  # padding is not
    unit = xp.where(usable, radii[:, -1:], 1)
    radii = xp.where(usable, radii, 0) / unit
    between = around.table[around.rows[block, :k, None], around.columns[block, None, :k]]
    between = xp.where(xp.isfinite(between), between, 0) / unit[:, :, None]

    means = between.mean(axis=2)
    gram = (means[:, :, None] + means[:, None] - means.mean(axis=1)[:, None, None] - between) / 2
    values, vectors = xp.linalg.eigh(gram)
    values, vectors = values[:, ::-1], vectors[:, :, ::-1]
    counted = values > RANK_CUTOFF * values[:, :1]
    m = counted.sum(axis=1) - 1
    values = xp.where(counted, values, 1)[:, None]
    origin = (means - radii)[:, None] @ vectors / (2 * values)
    coordinates = (vectors - origin) * xp.sqrt(values)

    axis = xp.arange(k)
    tangent = coordinates * (axis < m[:, None])[:, None]
    height = (coordinates * (axis == m[:, None])[:, None]).sum(axis=2)
    strengths, modes = xp.linalg.eigh((tangent @ tangent.swapaxes(1, 2)) ** 2 / 2)
    strong = strengths > 1e-12 * strengths[:, -1:]
    inverse = strong / xp.where(strong, strengths, 1)
    weights = modes @ ((height[:, None] @ modes)[:, 0] * inverse)[:, :, None]
    theta = tangent.swapaxes(1, 2) @ (weights * tangent)
    theta *= xp.where(theta.trace(axis1=1, axis2=2) < 0, -1, 1)[:, None, None]
    theta += xp.eye(k) * (axis >= m[:, None])[:, None]
    return xp.stack([xp.where(m > 0, xp.linalg.det(theta), 0), m.astype(xp.float64)])
