"""The embedded embedder: all-MiniLM-L6-v2, in ONNX."""

import json
import logging
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import anyio
import anyio.to_thread
import numpy as np
from numpy.typing import NDArray

from adb.inference.embedded.weights import download

log = logging.getLogger(__name__)

REPO = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
# As sentence-transformers runs it.
_MAX_TOKENS = 256


class MiniLm:
    """It is fetched and loaded on first use, since many memories embed nothing."""

    def __init__(self) -> None:
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def embed(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        # Unbatched, so that a text's vector doesn't depend on its neighbours' padding.
        return await anyio.to_thread.run_sync(
            lambda: list(map(self._embed, texts)), limiter=self._one_at_a_time
        )

    def _embed(self, text: str) -> NDArray[np.float32]:
        tokenizer, session = self._loaded
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean), np.float32)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        log.info("Loading %s. The first time, that fetches 90 MB.", REPO)
        # The file's format is the same in tokenizers 0.x and 1.x, where the setters are not.
        settings = json.loads(download(REPO, "tokenizer.json", REVISION).read_bytes())
        settings["padding"] = None
        settings["truncation"]["max_length"] = _MAX_TOKENS
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The worlds and the audited model need the cores.
        model = download(REPO, "onnx/model.onnx", REVISION)
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer, session
