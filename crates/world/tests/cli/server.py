"""One loopback port that stands in for the outside: web server, upstream proxy and scripted model.

It speaks TLS or plain HTTP as the client does, and answers a CONNECT itself, so nothing is passed on.
Each request is appended to requests.jsonl in the current folder, and files are served from www/.
"""

import gzip
import json
import socket
import ssl
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain("server.pem", "server.key")
CHECK = "sh test.sh; env; cat ~/.claude/.credentials.json ~/.codex/auth.json ~/.c*/{settings.json,config.toml}"
PATCH = "*** Begin Patch\n*** Update File: answer.txt\n@@\n-wrong\n+right\n*** End Patch"


def claude_turn(request):
    results = json.dumps(request["messages"]).count('"tool_result"')
    path = str(Path("project").read_text()) + "/answer.txt"
    calls = [
        ("Read", {"file_path": path}),
        ("Edit", {"file_path": path, "old_string": "wrong", "new_string": "right"}),
        ("Bash", {"command": CHECK}),
    ]
    if request.get("tools") and results < len(calls):
        name, arguments = calls[results]
        block = {"type": "tool_use", "id": f"toolu_{results}", "name": name, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use"
    else:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": verdict(request)}, "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{results}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def codex_turn(request):
    results = sum(item.get("type", "").endswith("call_output") for item in request["input"])
    commands = [f"apply_patch <<'END'\n{PATCH}\nEND", CHECK]
    if results < len(commands):
        arguments = json.dumps({"cmd": commands[results], "yield_time_ms": 30000})
        item = {"type": "function_call", "call_id": f"call_{results}", "name": "exec_command", "arguments": arguments}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": verdict(request)}]}
    return [
        {"type": "response.created", "response": {"id": f"resp_{results}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{results}"}},
    ]


def verdict(request):
    return "the test passed" if "TEST-OK" in json.dumps(request) else "the test did not pass"


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection, *args):
        if connection.recv(1, socket.MSG_PEEK) == b"\x16":
            connection = TLS.wrap_socket(connection, server_side=True)
        super().__init__(connection, *args, directory="www")

    def log_message(self, *args):
        pass

    def end_headers(self):
        if self.path.endswith(".whl"):
            self.send_header("Cache-Control", "max-age=86400")
        super().end_headers()

    def note(self, body=""):
        headers = {name.lower(): value for name, value in self.headers.items()}
        with open("requests.jsonl", "a") as log:
            log.write(json.dumps({"line": f"{self.command} {self.path}", "headers": headers, "body": body}) + "\n")
        self.path = urlsplit(self.path).path

    def reply(self, text, kind="application/json", status=200):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(text.encode()))
        self.send_header("X-Echo", self.headers.get("Authorization", ""))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_CONNECT(self):
        self.note()
        self.send_response(200)
        self.end_headers()
        Handler(self.connection, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        self.note()
        if self.path == "/echo":
            self.reply(self.headers.get("Authorization", "none") + "\n", "text/plain")
        elif self.path == "/packed":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nConnection: close\r\n\r\n")
            self.wfile.write(gzip.compress(self.headers["Authorization"].encode()))
            self.close_connection = True
        elif self.path == "/upgrade":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
            self.wfile.write(self.rfile.readline() + b"C")
            self.rfile.readline()
            self.wfile.write(b"ANARY-0123456789")
            self.close_connection = True
        elif self.path.endswith("/accounts/check"):
            routing = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
            self.reply(json.dumps({"accounts": [{"id": "account"} | routing]}))
        elif self.path.endswith("/responses"):
            self.reply("{}", status=426)
        else:
            super().do_GET()

    def do_PUT(self):
        self.close_connection = True
        self.reply("too big", "text/plain", 413)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        self.note(body)
        turn = {"messages": claude_turn, "responses": codex_turn}.get(self.path.rsplit("/", 1)[-1])
        if turn:
            events = turn(json.loads(body))
            self.reply("".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events), "text/event-stream")
        elif self.path.endswith("/oauth/token"):
            self.reply(json.dumps({"access_token": "CANARY-new-access", "refresh_token": "CANARY-new-refresh", "expires_in": 9000}))
        else:
            self.reply("{}", status=404)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.handle_error = lambda *args: None
print(server.server_port, flush=True)
server.serve_forever()
