"""What the public functions do: from a cloud, a run or a store to its results."""
