// Drives the class behind `useChat` through some steps, and prints the chat after each.
const { library, api, id, body, lastOnly, steps } = JSON.parse(process.argv[2]);
const ai = await import(library);

class State {
  status = "ready";
  messages = [];
  onChange = () => {};
  snapshot = (thing) => structuredClone(thing);
  popMessage = () => (this.messages = this.messages.slice(0, -1));
  pushMessage = (message) => this.replaceMessage(this.messages.length, message);
  replaceMessage = (index, message) => {
    this.messages = this.messages.toSpliced(index, 1, structuredClone(message));
    this.onChange();
  };
}

const state = new State();
const seen = { toolCalls: [], data: [] };
const chat = new (class extends ai.AbstractChat {})({
  id,
  state,
  transport: new ai.DefaultChatTransport({
    api,
    body,
    prepareSendMessagesRequest: lastOnly
      ? ({ messages }) => ({ body: { ...body, id, message: messages.at(-1) } })
      : undefined,
  }),
  onData: (part) => seen.data.push(part),
  onFinish: ({ finishReason }) => (seen.finishReason = finishReason),
  onToolCall: ({ toolCall }) => void seen.toolCalls.push(toolCall),
});

function onceItSays(text, action) {
  state.onChange = () => {
    const { role, parts } = chat.lastMessage;
    if (role !== "assistant" || !parts.some((part) => part.text?.includes(text))) return;
    state.onChange = () => {};
    action();
  };
}

const actions = {
  send: (text) => chat.sendMessage(typeof text === "string" ? { text } : text),
  edit: ([index, text]) => chat.sendMessage({ text, messageId: chat.messages[index].id }),
  regenerate: () => chat.regenerate(),
  resume: () => chat.resumeStream(),
  async approve(approved) {
    for (const part of chat.lastMessage.parts.filter((p) => p.state === "approval-requested")) {
      await chat.addToolApprovalResponse({ id: part.approval.id, approved });
    }
    if (ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat)) await chat.sendMessage();
  },
  async output(output) {
    const { toolName: tool, toolCallId } = seen.toolCalls.at(-1);
    await chat.addToolOutput({ tool, toolCallId, output });
    if (ai.lastAssistantMessageIsCompleteWithToolCalls(chat)) await chat.sendMessage();
  },
};

const results = [];
for (const { at, leave, request, ...step } of steps) {
  if (at) onceItSays(at, () => (leave ? chat.stop() : fetch(request.url, request)));
  const [[action, argument]] = Object.entries(step);
  await actions[action](argument);
  const { status, messages, error } = chat;
  results.push(structuredClone({ status, messages, error: error?.message, ...seen }));
}
console.log(JSON.stringify(results));
