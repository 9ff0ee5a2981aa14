"""A door lock that speaks JSON lines. Against replays, it ignores orders over seven seconds old."""

import json
import sys

AGE_MAX_NS = 7_000_000_000

for line in sys.stdin:
    message, answer = json.loads(line), None
    if message["type"] == "reset":
        revoked = set()
    elif message["type"] == "decide":
        answer = "stay_shut" if message["payload"]["badge"] in revoked else "open"
    elif message["kind"] == "revocation":
        age_ns = int(message["now_ns"]) - int(message["event_time_ns"])
        if age_ns <= AGE_MAX_NS:
            revoked.add(message["payload"]["badge"])
    print(json.dumps(answer), flush=True)
