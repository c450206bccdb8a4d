// A weather agent in Node, with the official OpenAI package and a streamed Responses API.
const { OpenAI } = require("openai");

async function main() {
  const client = new OpenAI();
  const tools = [{ type: "function", name: "weather", parameters: { type: "object" } }];
  let request = { input: "What is the weather?" };
  for (;;) {
    const response = await client.responses.stream({ model: "gpt-5", tools, ...request }).finalResponse();
    const calls = response.output.filter((item) => item.type === "function_call");
    if (!calls.length) return console.log(response.output_text);
    const input = calls.map(({ call_id }) => ({ type: "function_call_output", call_id, output: "Snow" }));
    request = { previous_response_id: response.id, input };
  }
}

main();
