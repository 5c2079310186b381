"""Playing episodes on a Ray cluster.

Workers play the worlds. Each request for a model comes back to the command's own process, which
sends and journals it as it would any other. So a worker that dies takes no reply with it.
"""
