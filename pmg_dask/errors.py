"""The exceptions that callers can act on."""


class PmgError(Exception):
    """A refusal whose one-line message names the cause and, where there is one, the remedy."""


class InputError(PmgError, ValueError):
    """Embeddings, labels or settings that cannot be used as given."""


class OptionError(InputError):
    """Input whose remedy is an option that only `pmg import` has. The message names it."""


class StoreError(PmgError):
    """A store or results folder that is missing, damaged, or not what it is taken for."""


class ClusterError(PmgError):
    """A cluster or GPU that cannot do the work."""


class DamageWarning(RuntimeWarning):
    """Damage to a store or to results, which was worked around but should be mended."""


def explain(error: BaseException) -> str:
    """An exception as one line. Only one that is not ours needs its type named."""
    message = " ".join(str(error).split())
    return message if isinstance(error, PmgError) else f"{type(error).__name__}: {message}"
