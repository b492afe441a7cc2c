// Drives an `HttpAgent` through some runs, and prints the agent after each.
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";

const { url, threadId, headers, initialState, parameters, steps } = JSON.parse(process.argv[2]);
const agent = new HttpAgent({ url, threadId, headers, initialState });
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

const results = [];
for (const { send, keep, answer, output, at, leave, request } of steps) {
  if (keep !== undefined) agent.setMessages(agent.messages.slice(0, keep));
  if (send) agent.addMessage({ id: randomUUID(), role: "user", content: send });
  if (output) {
    const toolCallId = agent.messages.findLast((message) => message.toolCalls).toolCalls[0].id;
    agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content: output });
  }
  const resume = answer && agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...answer }));
  const events = [];
  let due = at;
  await agent.runAgent(
    { ...parameters, resume },
    {
      onEvent({ event }) {
        events.push(event);
        if (due && (event.type === due || event.delta?.includes(due))) {
          due = undefined;
          leave ? agent.abortRun() : fetch(request.url, request);
        }
      },
    },
  );
  results.push(structuredClone({ events, messages: agent.messages, state: agent.state, warnings }));
}
console.log(JSON.stringify(results));
