// One question with Node's own fetch, and the address in the code.
const body = JSON.stringify({ model: "gpt-5", messages: [{ role: "user", content: "Name a river." }] });
const response = await fetch("https://models.test/v1/chat/completions", { method: "POST", body });
console.log((await response.json()).choices[0].message.content);
