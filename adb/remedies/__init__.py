"""A `purge` for each framework, to call on your own store. `--deletion purge` runs these."""
