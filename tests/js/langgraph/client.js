// Drives the JS client through a tool call, an error, a stop, an approval and a reconnect.
import { Client } from "@langchain/langgraph-sdk";

const [apiUrl, apiKey, given] = process.argv.slice(2);
const inputs = JSON.parse(given);
const client = new Client({ apiUrl, apiKey });
const streamMode = ["messages-tuple", "values"];

const newThread = async () => (await client.threads.create()).thread_id;
const kinds = (values) => values.messages.map((message) => message.type);
const textIn = (parts) =>
  parts
    .filter((part) => part.event === "messages" && part.data[0].type === "AIMessageChunk")
    .map((part) => part.data[0].content)
    .join("");

async function collect(stream, onPart = () => {}) {
  const parts = [];
  for await (const part of stream) {
    parts.push(part);
    await onPart(parts);
  }
  return parts;
}

async function toolCall() {
  const thread = await newThread();
  const parts = await collect(client.runs.stream(thread, "agent", { input: inputs.tool, streamMode }));
  const [latest, ...older] = await client.threads.getHistory(thread);
  const paged = await client.threads.getHistory(thread, { before: { configurable: latest.checkpoint } });
  const updated = await client.threads.updateState(thread, {
    values: { messages: [{ type: "ai", content: "More." }] },
  });
  const state = await client.threads.getState(thread, updated.configurable.checkpoint_id);
  return { text: textIn(parts), pages: paged.length === older.length, kinds: kinds(state.values) };
}

async function failure() {
  const parts = await collect(client.runs.stream(null, "agent", { input: inputs.error }));
  const thrown = await client.runs.wait(null, "agent", { input: inputs.error }).catch(String);
  return { last: parts.at(-1).event, thrown: thrown.includes(parts.at(-1).data.message) };
}

async function stop() {
  const thread = await newThread();
  const stream = client.runs.stream(thread, "agent", { input: inputs.held, streamMode });
  const parts = await collect(stream, async (parts) => {
    if (parts.at(-1).data?.[0]?.content !== "w1 ") return;
    await client.runs.cancel(thread, parts[0].data.run_id, true);
  });
  const run = await client.runs.get(thread, parts[0].data.run_id);
  return { error: parts.at(-1).data.error, status: run.status };
}

async function approval() {
  const thread = await newThread();
  const waiting = await client.runs.wait(thread, "agent", { input: inputs.approval });
  const done = await client.runs.wait(thread, "agent", { command: { resume: true } });
  return { tool: waiting.__interrupt__[0].value.tool, kinds: kinds(done) };
}

// The first response breaks off after its second word, as on a dropped connection.
async function reconnect() {
  const rejoins = [];
  let drop;
  async function flaky(url, init) {
    const response = await fetch(url, init);
    if (init.method === "GET") rejoins.push(new Headers(init.headers).has("Last-Event-ID"));
    if (init.method !== "POST") return response;
    const whole = await response.text();
    const cut = whole.indexOf("\n\n", whole.indexOf('"content":"w1 "')) + 2;
    function start(body) {
      body.enqueue(new TextEncoder().encode(whole.slice(0, cut)));
      drop = () => body.error(new TypeError("fetch failed"));
    }
    return new Response(new ReadableStream({ start }), response);
  }
  const unlucky = new Client({ apiUrl, apiKey, callerOptions: { fetch: flaky } });
  const options = { input: inputs.long, streamMode: "messages-tuple" };
  const stream = unlucky.runs.stream(await newThread(), "agent", options);
  const parts = await collect(stream, (parts) => textIn(parts) === "w0 w1 " && drop());
  return { text: textIn(parts), rejoins };
}

const results = {};
for (const scenario of [toolCall, failure, stop, approval, reconnect]) {
  results[scenario.name] = await scenario();
}
results.store = await client.store.getItem(["a"], "key").catch(String);
console.log(JSON.stringify(results));
