"""The memory systems that have a bundled adapter, in adb.adapters.frameworks."""

from typing import NamedTuple


class Framework(NamedTuple):
    module: str
    adapter: str
    # Its extra installs these, and each result records their versions.
    packages: tuple[str, ...]
    sqlite: str = "standard"
    # For one whose pins clash with ours. It has no extra, and gets an environment with these.
    requirements: tuple[str, ...] = ()


FRAMEWORKS = {
    "mem0": Framework("mem0", "Mem0", ("mem0ai", "qdrant-client")),
    "langgraph": Framework(
        "langgraph",
        "LangGraph",
        ("langgraph", "langgraph-checkpoint-sqlite", "langchain", "langchain-openai"),
    ),
    "langgraph-store": Framework(
        "langgraph_store",
        "LangGraphStore",
        ("langgraph", "langgraph-checkpoint-sqlite"),
        sqlite="extensions",
    ),
    "llamaindex": Framework(
        "llamaindex",
        "LlamaIndex",
        (
            *("llama-index-core", "llama-index-llms-openai-like"),
            *("llama-index-embeddings-openai-like", "llama-index-vector-stores-chroma", "chromadb"),
        ),
    ),
    "openai-agents": Framework("openai_agents", "OpenAiAgents", ("openai-agents",)),
    "chroma": Framework("chroma", "Chroma", ("chromadb",), sqlite=""),
    "agno": Framework("agno", "Agno", ("agno",)),
    "lightrag": Framework("lightrag", "LightRag", ("lightrag-hku",), sqlite=""),
    "adk": Framework("adk", "Adk", ("google-adk",)),
    "graphiti": Framework("graphiti", "Graphiti", ("graphiti-core", "kuzu"), sqlite=""),
    "crewai": Framework("crewai", "CrewAi", ("crewai", "lancedb"), "", ("crewai==1.15.44",)),
    "cognee": Framework("cognee", "Cognee", ("cognee", "lancedb"), requirements=("cognee==1.6.6",)),
    "mcp": Framework("mcp", "Mcp", ("mcp",), sqlite=""),
}
