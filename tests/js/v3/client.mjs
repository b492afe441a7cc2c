// Reads the stream as the API's documented client does: frames end at a blank line, and anything
// but a `data:` frame with a payload is a keep-alive. Then it gives each `data` to LangChain.
import { load as loadWithCore } from "@langchain/core/load";
import * as schema__messages from "@langchain/core/messages";
import { load } from "langchain/load";

const [url, token, message, debug] = process.argv.slice(2);

async function* eventsOf(response) {
  let unfinished = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const frames = (unfinished + text).split("\n\n");
    unfinished = frames.pop();
    for (const frame of frames) {
      const payload = frame.startsWith("data:") && frame.slice("data:".length).trim();
      if (payload) yield JSON.parse(payload);
    }
  }
}

const response = await fetch(`${url}/v3/agent/stream`, {
  method: "POST",
  headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
  body: JSON.stringify({
    user_input: message,
    conversation_id: crypto.randomUUID(),
    debug: debug === "true",
  }),
});

const report = { rendered: "", errors: [], classes: [] };
const messages = new Map();
for await (const event of eventsOf(response)) {
  if (event.type === "error") {
    report.errors.push(event.data.error);
  } else if (event.type === "stream_complete") {
    report.usage = event.metadata.usage;
  } else {
    const loaded = await load(event.data);
    await loadWithCore(event.data, { importMap: { schema__messages } });
    report.classes.push(loaded.constructor.lc_name());
    if (event.type === "langchain_message_chunk") {
      report.rendered += event.content_text;
      messages.set(loaded.id, messages.get(loaded.id)?.concat(loaded) ?? loaded);
    }
  }
}
const whole = [...messages.values()];
report.loadedText = whole.map((each) => each.text).join("");
report.calls = whole.flatMap((each) => each.tool_calls.map((call) => call.name));
console.log(JSON.stringify(report));
