"""Running tasks on Dask: starting or reaching a cluster, feeding it, and showing its progress."""
