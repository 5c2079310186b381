"""A `purge` for each framework, to call on your own store. `--deletion purge` runs these.

They also run in interpreters that lack our dependencies, so each imports only its framework.
"""

from adb.remedies.result import Purged

__all__ = ["Purged"]
