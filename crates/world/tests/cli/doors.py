"""Passes a test's requests, one JSON line each, to `world serve` through the official MCP and A2A clients."""

import asyncio
import json
import sys
import uuid

import httpx
import httpx2
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from google.protobuf.json_format import MessageToDict, ParseDict
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def through_mcp(url, mode, options, request):
    async with (
        httpx2.AsyncClient(**options) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        if "abandon" in request:
            abandoned = asyncio.create_task(client.call_tool(request["tool"], request["abandon"]))
            await client.call_tool(request["tool"], request["once"])
            abandoned.cancel()
        return (await client.call_tool(request["tool"], request["args"])).structured_content


async def through_a2a(url, version, options, request):
    async with httpx.AsyncClient(**options) as http, httpx.AsyncClient() as stranger:
        card = await A2ACardResolver(stranger, url).get_agent_card()
        wanted = [interface for interface in card.supported_interfaces if interface.protocol_version == version]
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(wanted)
        client = ClientFactory(ClientConfig(httpx_client=http, polling=request.get("polling", False))).create(card)
        if "get" in request:
            return MessageToDict(await client.get_task(types.GetTaskRequest(id=request["get"])))
        if "cancel" in request:
            return MessageToDict(await client.cancel_task(types.CancelTaskRequest(id=request["cancel"])))
        if "list" in request:
            return MessageToDict(await client.list_tasks(types.ListTasksRequest()))
        if "card" in request:
            return MessageToDict(await client.get_extended_agent_card(types.GetExtendedAgentCardRequest()))
        message = {
            "messageId": request.get("id", str(uuid.uuid4())),
            "role": "ROLE_USER",
            "parts": [{"data": request["args"]}],
            "metadata": {"skill_id": request["tool"]},
        }
        async for event in client.send_message(ParseDict({"message": message}, types.SendMessageRequest())):
            return MessageToDict(event.task)


async def main(url):
    for line in sys.stdin:
        request, statuses = json.loads(line), []

        async def note(response, statuses=statuses):
            statuses.append(response.status_code)

        options = {"headers": {"Authorization": f"Bearer {request['token']}"}, "event_hooks": {"response": [note]}, "timeout": 60}
        protocol, variant = request["door"].split()
        try:
            answer = await (through_mcp if protocol == "mcp" else through_a2a)(url, variant, options, request)
        except Exception as error:  # noqa: BLE001 - the test judges whatever the client raised
            answer = {"failed": repr(error), "status": statuses[-1:]}
        print(json.dumps(answer), flush=True)


asyncio.run(main(sys.argv[1]))
