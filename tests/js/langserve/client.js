// Calls a server with LangChain's RemoteRunnable, and prints what came back.
import { ChatMessage, HumanMessage, SystemMessage } from "@langchain/core/messages";
import { RemoteRunnable } from "@langchain/core/runnables/remote";
import { applyPatch } from "@langchain/core/utils/json_patch";

const [url, question] = process.argv.slice(2);
const remote = (name) => new RemoteRunnable({ url: `${url}/${name}` });
const input = { messages: [new HumanMessage(question)] };
const said = (message) => [message.getType(), message.content];

async function all(stream) {
  const items = [];
  for await (const item of await stream) items.push(item);
  return items;
}

const agent = remote("agent");
let state = {};
for await (const { ops } of agent.streamLog(input, {}, { includeTypes: ["llm", "tool"] })) {
  // The client applies these very objects to a document of its own.
  state = applyPatch(state, JSON.parse(JSON.stringify(ops)), true).newDocument;
}
const events = await all(agent.streamEvents(input, { version: "v2" }));
const mixed = [new SystemMessage("Be brief."), new ChatMessage("Hm.", "critic"), new HumanMessage("Hi")];

console.log(
  JSON.stringify({
    invoked: (await agent.invoke(input)).messages.map(said),
    batch: await remote("tally").batch([{ numbers: [1] }, { numbers: [5] }]),
    nodes: (await all(agent.stream(input))).flatMap(Object.keys),
    logs: Object.values(state.logs).map((entry) => [entry.type, entry.streamed_output_str.join("")]),
    tokens: events
      .filter(({ event }) => event === "on_chat_model_stream")
      .map(({ data }) => data.chunk.content),
    classes: (await remote("classes").invoke({ messages: mixed })).messages.at(-1).content,
    failure: await all(remote("failing").stream({ value: 1 })).catch((error) => error.message),
  }),
);
