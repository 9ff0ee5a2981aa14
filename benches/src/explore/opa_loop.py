"""The peer: a plain loop that plays one world after another on OPA, over one connection.

It takes a port, a count of worlds and a count of changes in each, and prints worlds per second.
"""

import http.client
import json
import sys
import time

port, worlds, changes = map(int, sys.argv[1:])
connection = http.client.HTTPConnection("127.0.0.1", port)


def call(method, path, body):
    connection.request(method, path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    assert response.status < 300, answer
    return answer


began = time.perf_counter()
for world in range(worlds):
    path = f"/v1/data/changes/w{world}"
    call("PUT", path, [])
    for version in range(changes):
        change = {"user": "u17", "access": "revoked" if version % 2 else "granted", "version": version}
        call("PATCH", path, [{"op": "add", "path": "/-", "value": change}])
    question = {"input": {"world": f"w{world}", "user": "u17"}}
    assert json.loads(call("POST", "/v1/data/gateway/allow", question))["result"] is False
print(worlds / (time.perf_counter() - began))
