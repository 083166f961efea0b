"""The kinds of cluster: this machine, SLURM, Kubernetes, and one that is already running."""
