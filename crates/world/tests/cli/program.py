"""A small service for the tests to explore: it keeps the last state that it was told of.

Its first argument is a port, 0 for any, or `stdio`. The second names a way to go wrong, which it
does when it is asked before it has heard that the state is `closed`.
"""

import json
import os
import sys
import threading
import time
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

port, flaw = sys.argv[1:3]
states, lock = {}, threading.Lock()


def decide(world):
    state = states.get(world, "unset")
    if state == "closed" or flaw == "none":
        return state
    print("last words \x1b[2J", file=sys.stderr, flush=True)
    if flaw == "crash":
        os._exit(3)
    if flaw == "hang":
        time.sleep(600)
    return "x" * (2 << 20) if flaw == "flood" else "banana"


def call_back(url, body):
    urllib.request.urlopen(url, json.dumps(body).encode()).close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        with lock, open("requests.log", "a") as log:
            print(self.command, self.path, self.headers.get("X-Now"), body, file=log)
        _, action, world = (self.path + "/").split("/")[:3]
        status, answer = self.act(action, world, body)
        self.send_response(status)
        self.send_header("Location", "/state/")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def act(self, action, world, body):
        if action == "reset":
            states.pop(world, None)
        elif action == "json":
            states[world] = json.loads(body)["state"]
        elif action == "form":
            states[world] = urllib.parse.parse_qs(body)["state"][0]
        elif action == "text":
            states[world] = body.removeprefix("state is ")
        elif action == "state":
            return 200, {"state": decide(world)}
        elif action == "status":
            return (403 if decide(world) == "closed" else 200), None
        elif action == "job":
            done = {f"job-{world}": decide(world)}
            threading.Timer(0.03, states.update, [done]).start()
        elif action == "result":
            result = states.get(f"job-{world}")
            return (200, result) if result else (404, None)
        elif action == "notify":
            if decide(world) != "closed":
                call_back(json.loads(body)["to"], {"world": world})
        else:
            return int(action), "as asked"
        return 200, None

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if port == "stdio":
    for line in sys.stdin:
        message, answer = json.loads(line), None
        if message["type"] == "reset":
            states.clear()
        elif message["type"] == "decide":
            answer = decide("")
        elif message["kind"] == "set":
            states[""] = message["payload"]["state"]
        print(json.dumps(answer), flush=True)
else:
    server = Server(("127.0.0.1", int(port)), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
