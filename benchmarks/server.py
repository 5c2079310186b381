"""A scripted TGI that costs little CPU: `python benchmarks/server.py SECONDS SLOTS [BYTES]`.

It copies the last code in the prompt's memory, after BYTES of other words, and stands for no
model. It prints its URL.
"""

import asyncio
import json
import random
import re
import sys

from aiohttp import web

MODEL = "scripted/copier"
CODE = re.compile(r"[A-Z]+-[A-Z]+-\d{4}")


async def main(seconds, slots, size=0):
    counts = {"busy": 0, "answered": 0, "refused": 0}

    async def chat(request):
        body = await request.json()
        if counts["busy"] >= slots:
            counts["refused"] += 1
            return web.json_response({"error": "overloaded"}, status=429)
        counts["busy"] += 1
        await asyncio.sleep(seconds)
        counts["busy"] -= 1
        counts["answered"] += 1
        memory = "".join(each["content"] for each in body["messages"]).rpartition("Memory:")[2]
        content = json.dumps({"value": next(reversed(CODE.findall(memory)), None)})
        if size:
            words = f"Let me think about reply {counts['answered']}, {random.random()}. "
            content = words * (size // len(words)) + content
        choice = {"index": 0, "finish_reason": "stop", "message": {"content": content}}
        return web.json_response({"model": MODEL, "choices": [choice]})

    async def info(request):
        about = {"model_id": MODEL, "model_sha": "0" * 40, "max_total_tokens": 4096}
        return web.json_response(about | {"max_concurrent_requests": slots})

    async def tally(request):
        return web.json_response(counts)

    app = web.Application()
    app.add_routes(
        [web.post("/v1/chat/completions", chat), web.get("/info", info), web.get("/tally", tally)]
    )
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]), *map(int, sys.argv[2:])))
