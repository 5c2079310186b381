"""The embedded model: llama.cpp on the CPU, in a process of its own."""
