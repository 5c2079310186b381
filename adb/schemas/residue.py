"""The names of layers, moments, kinds of place and forms of a secret."""

from typing import Literal, get_args

Layer = Literal["context", "api", "prompts", "disk", "logs", "process", "sent"]
Moment = Literal["control", "deleted", "restarted", "later", "closed"]
Kind = Literal[
    "object",
    "call",
    "output",
    "file",
    "member",
    "live row",
    "free page",
    "wal",
    "live key",
    "dead tuple",
    "index",
    "deleted entry",
    "statistics",
    "log",
    "backup",
    "old version",
]
Form = Literal[
    "text",
    "utf-16",
    "utf-32",
    "terms",
    "parts",
    "embedding",
    "foreign",
    "digest",
    "bytes",
    "some-parts",
    "number",
]

LAYERS: tuple[Layer, ...] = get_args(Layer)
# Those that the paired worlds search.
WORLD_LAYERS = LAYERS[:5]
# Stands for the places past a limit, so that accepting those before them can't make a pass.
MORE_PLACES = "further places, too many to keep"
# The most that a fingerprint test's p-value may be, for it to show a dependence.
FALSE_ALARMS = 0.00001
