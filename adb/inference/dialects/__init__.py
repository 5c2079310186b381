"""What differs between servers. Each dialect recognises its own; the first to do so is used."""

from adb.inference.dialects.base import Server
from adb.inference.dialects.llama_server import LlamaServer
from adb.inference.dialects.ollama import Ollama
from adb.inference.dialects.openai import OpenAiCompatible
from adb.inference.dialects.tgi import Tgi
from adb.inference.dialects.vllm import Vllm

DIALECTS: tuple[type[Server], ...] = (Tgi, Vllm, LlamaServer, Ollama, OpenAiCompatible)
