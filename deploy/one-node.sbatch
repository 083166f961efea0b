#!/usr/bin/env bash
# A whole sweep inside one allocation, on its GPUs and cores. It needs no slurm extra.
#   sbatch --partition gpu deploy/one-node.sbatch store.zarr results
#SBATCH --job-name=pmg
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=01:00:00

exec pmg run "$1" --out "$2" "${@:3}"
