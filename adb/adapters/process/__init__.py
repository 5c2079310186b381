"""A process for each world, forked from a server that has loaded the adapter and nothing else."""
