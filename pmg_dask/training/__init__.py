"""Training the networks of a study, and storing their embeddings."""

from pmg_dask.training.run import train

__all__ = ["train"]
