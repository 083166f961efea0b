"""Which cells a job covers, what they cost, and what a worker does with them."""
