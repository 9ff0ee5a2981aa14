"""Passes a test's requests, one JSON line each, through the official Python MCP client.

The first argument is the protocol revision, and the rest are the server's command line.
"""

import json
import os
import sys

import anyio
from mcp import Client, StdioServerParameters
from mcp.client import session

MODERN = "2026-07-28"


async def main(revision, command, *args):
    # The client offers its newest handshake, and has no option for an older one.
    if revision != MODERN:
        session.LATEST_HANDSHAKE_VERSION = revision
    server = StdioServerParameters(command=command, args=list(args), env=dict(os.environ))
    async with Client(server, mode="auto" if revision == MODERN else "legacy") as client:
        print(client.protocol_version, flush=True)
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            request = json.loads(line)
            params = request["params"]
            if request["method"] == "tools/list":
                result = await client.list_tools()
            elif request["method"] == "prompts/list":
                result = await client.list_prompts()
            elif request["method"] == "prompts/get":
                result = await client.get_prompt(params["name"], params["arguments"])
            else:
                result = await client.call_tool(params["name"], params["arguments"])
            answer = result.model_dump(mode="json", by_alias=True, exclude_unset=True)
            print(json.dumps({"id": request["id"], "result": answer}), flush=True)


anyio.run(main, *sys.argv[1:])
