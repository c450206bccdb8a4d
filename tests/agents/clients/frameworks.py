"""A weather agent in each Python framework, written as its users would. The argument names the one to run."""

import asyncio
import sys

PROMPT = "What is the weather?"


def weather(city: str) -> str:
    """Look at the sky over a city."""
    return f"Snow in {city}"


def openai_agents(tool=weather):
    from agents import Agent, Runner, function_tool

    return Runner.run_sync(Agent("forecaster", "Be brief.", tools=[function_tool(tool)]), PROMPT).final_output


def openai_agents_streamed():
    from agents import Agent, Runner, function_tool

    async def run():
        result = Runner.run_streamed(Agent("forecaster", tools=[function_tool(weather)]), PROMPT)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(run())


def pydantic_ai(tool=weather):
    from pydantic_ai import Agent

    return Agent("openai:gpt-5", tools=[tool]).run_sync(PROMPT).output


def pydantic_ai_with_recorded_tools():
    """For playback alone. The second argument is the log, and the third the session."""
    from eventlog import EventLog, recorded_tools

    with EventLog(sys.argv[2], read_only=True) as log:
        return pydantic_ai(recorded_tools(log, sys.argv[3])["weather"])


def _graph(model):
    from langgraph.prebuilt import create_react_agent

    return create_react_agent(model, [weather])


def langgraph_sync():
    from langchain_openai import ChatOpenAI

    return _graph(ChatOpenAI(model="gpt-5")).invoke({"messages": [PROMPT]})["messages"][-1].text


def langgraph_async():
    from langchain_anthropic import ChatAnthropic

    graph = _graph(ChatAnthropic(model="claude-sonnet-4-5"))
    return asyncio.run(graph.ainvoke({"messages": [PROMPT]}))["messages"][-1].text


def google_genai():
    from google import genai

    with genai.Client() as client:
        return client.models.generate_content(model="gemini-2.5-pro", contents=PROMPT, config={"tools": [weather]}).text


def google_genai_streamed():
    from google import genai

    with genai.Client() as client:
        chat = client.chats.create(model="gemini-2.5-pro")
        return ["".join(chunk.text for chunk in chat.send_message_stream(text)) for text in (PROMPT, "And now?")][-1]


def litellm():
    from litellm import completion

    tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
    messages = [{"role": "user", "content": PROMPT}]
    while True:
        messages.append(answer := completion("anthropic/claude-sonnet-4-5", messages, tools=tools).choices[0].message)
        if not answer.tool_calls:
            return answer.content
        messages += [
            {"role": "tool", "tool_call_id": call.id, "content": weather("Oslo")} for call in answer.tool_calls
        ]


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
