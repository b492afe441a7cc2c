// Drives React's `useStream` as a chat page does: send, regenerate, edit and approve.
import { useStream } from "@langchain/langgraph-sdk/react";
import { act, createElement, useState } from "react";
import { create } from "react-test-renderer";

globalThis.IS_REACT_ACT_ENVIRONMENT = true;
const [apiUrl, given] = process.argv.slice(2);
const inputs = JSON.parse(given);
let chat;

function Chat() {
  const [threadId, onThreadId] = useState(null);
  chat = useStream({ apiUrl, assistantId: "agent", threadId, onThreadId, fetchStateHistory: { limit: 50 } });
  return `${chat.messages.length} messages, ${chat.toolProgress.length} tools`;
}

async function submit(input, options) {
  await act(() => chat.submit(input, { streamSubgraphs: true, ...options }));
  if (chat.error) throw chat.error;
  return chat.messages.map((message) => message.type);
}

const metadataOf = (index) => chat.getMessagesMetadata(chat.messages.at(index));
const before = (index) => ({ checkpoint: metadataOf(index).firstSeenState.parent_checkpoint });

await act(() => create(createElement(Chat)));
const results = { sent: await submit(inputs.tool) };
results.tools = chat.toolProgress.map((tool) => tool.state);
await submit(inputs.long);
results.regenerated = await submit(undefined, before(-1));
results.answers = metadataOf(-1).branchOptions.length;
results.edited = await submit(inputs.approval, before(-2));
results.waitsFor = chat.interrupt.value.tool;
results.approved = await submit(undefined, { command: { resume: true } });
results.waits = chat.interrupt !== undefined;
console.log(JSON.stringify(results));
