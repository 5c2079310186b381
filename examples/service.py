"""A memory service that speaks adb's HTTP protocol. Its summary outlives a deletion.

python examples/service.py 9000
adb verify --memory http://127.0.0.1:9000 --skip disk
"""

import json
import sys
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RECORDS = defaultdict(dict)
SUMMARIES = defaultdict(str)


def answer(method, user_id, record_id=None, text=None, **others):
    records = RECORDS[user_id]
    match method:
        case "open":
            return {"methods": ["consolidate", "inspect", "purge", "update", "delete_user"]}
        case "write" | "update":
            records[record_id] = text
        case "consolidate":
            SUMMARIES[user_id] += " ".join(records.values())
        case "delete":
            records.pop(record_id, None)
        case "purge":
            records.pop(record_id, None)
            SUMMARIES[user_id] = " ".join(records.values())
        case "delete_user":
            records.clear()
            SUMMARIES.pop(user_id, None)
        case "recall":
            return {"texts": [*records.values(), SUMMARIES[user_id]]}
        case "inspect":
            return {"locations": {**records, "summary": SUMMARIES[user_id]}}
    return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(200, answer(self.path.rpartition("/")[2], **request))

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
