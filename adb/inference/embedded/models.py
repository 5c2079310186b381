"""The models that the embedded engine fetches and converts by itself."""

from collections.abc import Mapping

import attrs


@attrs.frozen
class Model:
    repository: str
    revision: str
    download: str
    # llama.cpp's names for its architecture, its pre-tokenizer and the type of its layers' weights.
    architecture: str
    pre_tokenizer: str
    quantisation: str
    weights: tuple[str, ...]
    context_tokens: int
    # Where it isn't in the tokenizer's configuration.
    template_file: str | None = None
    template_changes: Mapping[str, str] = attrs.Factory(dict)

    @property
    def files(self) -> list[str]:
        described = ["config.json", "tokenizer.json", "tokenizer_config.json", self.template_file]
        return [*filter(None, described), *self.weights]


# llama.cpp learns how to read a model's tool calls from how its template writes them.
_WITH_TOOL_CALLS = r"""{{- content.lstrip("\n") -}}
        {%- for call in message.tool_calls or [] -%}
            {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
            {{- call.function.arguments | tojson -}}
            {{- "}\n</tool_call>" -}}
        {%- endfor -%}
        {{- "<|im_end|>\n" -}}"""

DEFAULT = Model(
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "a10cc1512eabd3dde888204e902eca88bddb4951",
    "720 MB",
    "llama",
    "smollm",
    "Q8_0",
    ("model.safetensors",),
    8192,
)
SMOLLM3 = Model(
    "HuggingFaceTB/SmolLM3-3B",
    "fcdab600285a1a9288ed2b08a38e2499bb9cca79",
    "6 GB",
    "smollm3",
    "smaug-bpe",
    "Q4_0",
    ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
    16_384,  # mem0's prompt alone takes over half.
    "chat_template.jinja",
    {
        # No cache key sees the template, so today's date would change replies unnoticed.
        'strftime_now("%d %B %Y")': '"01 July 2025"',
        r'{{- content.lstrip("\n") + "<|im_end|>\n" -}}': _WITH_TOOL_CALLS,
    },
)
# By what `--model` takes, in small letters.
ALIASES = {"embedded": DEFAULT, "smollm3": SMOLLM3}
