"""Convert a SmolLM model's safetensors to a quantised GGUF file, without torch."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from adb.inference.embedded.models import Model

_TYPES = gguf.GGMLQuantizationType


def convert(files: Mapping[str, Path], model: Model, output: Path) -> None:
    config, tokenizer, settings = (json.loads(files[f].read_bytes()) for f in model.files[:3])
    writer = gguf.GGUFWriter(output, model.architecture)
    writer.add_name(model.repository)
    writer.add_file_type(getattr(gguf.LlamaFileType, f"MOSTLY_{model.quantisation}"))
    _add_shape(writer, config)
    _add_tokenizer(writer, config, tokenizer, model.pre_tokenizer)
    own_file = model.template_file and files[model.template_file].read_text("utf-8")
    template = own_file or settings["chat_template"]
    for old, new in model.template_changes.items():
        template = template.replace(old, new)
    writer.add_chat_template(template)
    for name in model.weights:
        _add_tensors(writer, config, files[name], getattr(_TYPES, model.quantisation))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any], pre_tokenizer: str
) -> None:
    added, kinds = tokenizer["added_tokens"], gguf.TokenType
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(ids, key=ids.__getitem__)
    types = {t["content"]: kinds.CONTROL if t["special"] else kinds.USER_DEFINED for t in added}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, kinds.NORMAL) for token in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_tensors(
    writer: gguf.GGUFWriter,
    config: dict[str, Any],
    path: Path,
    of_layers: gguf.GGMLQuantizationType,
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in _tensors(path):
        if (layer := name.split(".")[-2]) in heads:
            weights = _interleave(weights, heads[layer])
        gguf_name = f"{names[name.removesuffix('.weight')]}.weight"
        if weights.ndim == 1:
            writer.add_tensor(gguf_name, weights)
        else:
            # The embedding is the output layer too, where four bits would cost too much.
            kind = _TYPES.Q8_0 if layer == "embed_tokens" else of_layers
            writer.add_tensor(gguf_name, gguf.quantize(weights, kind), raw_dtype=kind)


def _tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """The safetensors package gives numpy no bfloat16, but by reading gigabytes at once."""
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    for name in sorted(header.keys() - {"__metadata__"}):
        raw = data[start:][slice(*header[name]["data_offsets"])]
        yield name, gguf.dequantize(raw, _TYPES.BF16).reshape(header[name]["shape"])


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring rows of a head, where transformers pairs its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
