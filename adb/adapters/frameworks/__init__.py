"""One adapter for each framework. Each is an ordinary adapter class, as a user's own is."""

import os

from adb.adapters.offline import NO_TELEMETRY

# This runs before any module here can import its framework.
os.environ.update(NO_TELEMETRY)
