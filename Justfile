set positional-arguments

# List the recipes
default:
    @{{ quote(just_executable()) }} --list

# Start a model's server: qwen (the default), mistral, phi3, embedded, a hub id or a GGUF
serve *args:
    @uv run adb serve "$@"

# Stop that server
stop:
    @uv run adb serve --stop

# Run the tests
test *args:
    uv run pytest "$@"

# Run the linters, the type check and the drift checks
check:
    uv run ruff check .
    uv run ruff format --check .
    uv run mypy
    uv run lint-imports
    uv run adb corpus verify
    uv run adb schemas --check schemas
