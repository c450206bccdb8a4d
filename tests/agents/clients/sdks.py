"""One question from each official client, with its address in the code. The argument names the one to run."""

import json
import sys

ADDRESS, KEY = "https://models.test", "made-up-key-0123456789"
MESSAGES = [{"role": "user", "content": "Name a river."}]
CLAUDE = {"max_tokens": 99, "messages": MESSAGES}


def openai():
    from openai import OpenAI

    return OpenAI(base_url=f"{ADDRESS}/v1", api_key=KEY).responses.create(model="gpt-5", input=MESSAGES).output_text


def azure():
    from openai import AzureOpenAI

    client = AzureOpenAI(azure_endpoint=ADDRESS, api_key=KEY, api_version="2024-10-21")
    return client.chat.completions.create(model="gpt-5", messages=MESSAGES).choices[0].message.content


def _streamed(client, model):
    with client.messages.stream(model=model, **CLAUDE) as stream:
        return stream.get_final_text()


def anthropic():
    from anthropic import Anthropic

    return _streamed(Anthropic(base_url=ADDRESS, api_key=KEY), "claude-sonnet-4-5")


def vertex():
    from anthropic import AnthropicVertex

    client = AnthropicVertex(base_url=f"{ADDRESS}/v1", region="us-east5", project_id="p", access_token=KEY)
    return _streamed(client, "claude-sonnet-4-5@20250929")


def google_genai():
    from google import genai

    with genai.Client(api_key=KEY, http_options={"base_url": ADDRESS}) as client:
        return client.models.generate_content(model="gemini-2.5-pro", contents="Name a river.").text


def boto3():
    from boto3 import client

    keys = {"aws_access_key_id": "AKIAMADEUP", "aws_secret_access_key": KEY}
    bedrock = client("bedrock-runtime", endpoint_url=ADDRESS, region_name="us-east-1", **keys)
    response = bedrock.invoke_model_with_response_stream(
        modelId="us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        body=json.dumps(CLAUDE | {"anthropic_version": "bedrock-2023-05-31"}),
    )
    events = [json.loads(event["chunk"]["bytes"]) for event in response["body"]]
    return "".join(event["delta"]["text"] for event in events if event["type"] == "content_block_delta")


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
