"""A small agent with one tool. It knows nothing of eventlog."""

import json
import os
import sys

import httpx2

ADDRESS = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions"
HEADERS = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]


def weather(city):
    print(f"(looking at the sky over {city})")
    return "Snow, -4 °C"


messages = [{"role": "user", "content": " ".join(sys.argv[1:]) or "Do I need a coat in Oslo?"}]
while True:
    request = {"model": "gpt-5", "tools": TOOLS, "messages": messages}
    response = httpx2.post(ADDRESS, headers=HEADERS, json=request, timeout=120)
    if response.is_error:
        sys.exit(f"The call failed with status {response.status_code}.")
    messages.append(answer := response.json()["choices"][0]["message"])
    if not answer.get("tool_calls"):
        print(answer["content"])
        break
    for call in answer["tool_calls"]:
        output = weather(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
