"""A small agent with one tool. It knows nothing of eventlog."""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

ADDRESS = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions"
HEADERS = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]


def weather(city):
    print(f"(looking at the sky over {city})")
    return "Snow, -4 °C"


messages = [{"role": "user", "content": " ".join(sys.argv[1:]) or "Do I need a coat in Oslo?"}]
while True:
    request = {"model": "gpt-5", "tools": TOOLS, "messages": messages}
    try:
        with urlopen(Request(ADDRESS, json.dumps(request).encode(), HEADERS), timeout=120) as response:
            answer = json.load(response)["choices"][0]["message"]
    except HTTPError as error:
        sys.exit(f"The call failed with status {error.code}.")
    messages.append(answer)
    if not answer.get("tool_calls"):
        print(answer["content"])
        break
    for call in answer["tool_calls"]:
        output = weather(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
