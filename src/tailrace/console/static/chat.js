// Sends messages, and keeps the last turn in step with the server.

import { cardIn, draw, inherit } from "./answer.js";
import * as composer from "./composer.js";
import { refreshList } from "./conversations.js";
import { editKeys, keyHeaders } from "./keys.js";
import { $, Refusal, call, copy, fragment, onActions, root } from "./page.js";

const ENDINGS = {
  completed: "The answer is complete.",
  failed: "The run failed.",
  stopped: "The run was stopped.",
  waiting: "The agent is waiting for you.",
};
const thread = composer.form.dataset.thread;
const turns = $("#turns");
const scroller = $("#scroller");
const lastTurn = () => $(".turn:last-of-type", turns);
let busy = false;
let stopWanted = false;
let followsEnd = true;
let lastTop = 0;

/** One thing at a time happens to the conversation, and its failure is shown. */
async function exclusively(job) {
  if (busy) return;
  setBusy(true);
  showProblem("");
  try {
    await job();
  } catch (error) {
    showProblem(error.message);
  } finally {
    setBusy(false);
  }
}

function setBusy(value) {
  busy = value;
  stopWanted = false;
  const hadFocus = document.activeElement.matches("#send, #stop");
  $("#send").hidden = busy;
  $("#stop").hidden = !busy;
  turns.ariaBusy = busy;
  $("#progress").textContent = busy ? "Answering…" : (ENDINGS[lastTurn()?.dataset.status] ?? "");
  if (hadFocus || document.activeElement === document.body) {
    if (matchMedia("(pointer: fine)").matches && getSelection().isCollapsed) composer.focus();
  }
}

function showProblem(text) {
  Object.assign($("#problem"), { textContent: text, hidden: !text });
}

async function send() {
  const message = composer.take();
  const turn = $("#new-turn").content.firstElementChild.cloneNode(true);
  $(".question p", turn).textContent = message.text;
  $(".files", turn).append(...message.chips);
  $(".welcome").before(turn);
  followsEnd = true;
  let response;
  try {
    response = await start("/console/messages", { content: message.content });
  } catch (error) {
    turn.remove();
    message.putBack();
    throw error;
  }
  history.replaceState(null, "", `${root}/console?${new URLSearchParams({ thread })}`);
  $("#thread-tools").hidden = false;
  refreshList().catch(() => {}); // the stream tells of a lost connection
  await follow(turn, response);
}

async function retry() {
  const response = await start("/console/retry");
  const turn = lastTurn();
  for (const old of turn.querySelectorAll(":scope > :not(.question, .answer), .answer > *")) {
    old.remove();
  }
  await follow(turn, response);
}

async function decide(form, choice) {
  const { interrupt } = form.dataset;
  const decision = choice === "reply" ? replyIn(form.elements.reply) : choice === "approve";
  const body = interrupt ? { decisions: { [interrupt]: decision } } : { approve: true };
  const turn = form.closest(".turn");
  try {
    await call(`/api/runs/${turn.dataset.run}/approve`, { body, headers: keyHeaders() });
  } catch (error) {
    if (error.status !== 409) throw error; // if it was decided elsewhere, show how
  }
  await follow(await reload(turn));
}

function replyIn(field) {
  try {
    return "verbatim" in field.dataset ? field.value : JSON.parse(field.value);
  } catch {
    return field.value;
  }
}

function start(path, fields) {
  return call(path, { body: { ...composer.choices(), ...fields }, headers: keyHeaders() });
}

/** Until no run works on the turn: one may follow another after a restart or an approval. */
async function follow(turn, response) {
  for (let pause = 125; response || turn.dataset.stream; response = null) {
    try {
      response ??= await call(turn.dataset.stream);
      Object.assign(turn.dataset, { run: response.headers.get("X-Run-Id"), status: "running" });
      if (stopWanted) stop();
      await draw(response, $(".answer", turn));
    } catch (error) {
      if (isFinal(error)) throw error;
    }
    const { run } = turn.dataset;
    turn = await reload(turn);
    const brokeOff = turn.dataset.stream && turn.dataset.run === run;
    if (brokeOff) await wait((pause = Math.min(2 * pause, 4000)));
  }
}

/** Replaces the turn with the stored one, as soon as the server can be reached. */
async function reload(turn) {
  for (let pause = 500; ; pause = Math.min(2 * pause, 5000)) {
    try {
      const stored = (await fragment(`/console/runs/${turn.dataset.run}/turn`)).firstElementChild;
      for (const card of stored.querySelectorAll(".card")) {
        const old = cardIn(turn, card.dataset.call);
        if (old && !stored.dataset.stream) inherit(card, old);
      }
      turn.replaceWith(stored);
      showProblem("");
      return stored;
    } catch (error) {
      if (isFinal(error)) throw error;
      showProblem("The connection was lost. Reconnecting…");
      await wait(pause);
    }
  }
}

const isFinal = (error) => error instanceof Refusal && error.status < 500 && error.status !== 429;
const wait = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function stop() {
  const { run, status } = lastTurn().dataset;
  stopWanted = status !== "running"; // its id is not known yet
  if (!stopWanted) await call(`/api/runs/${run}/cancel`, { method: "POST" });
}

function keepUp() {
  if (followsEnd) scroller.scrollTop = scroller.scrollHeight;
  noteScroll();
}

function noteScroll() {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  followsEnd = scrollHeight - scrollTop - clientHeight < 8 || (followsEnd && scrollTop >= lastTop);
  lastTop = scrollTop;
  $("#latest").hidden = followsEnd;
}

scroller.onscroll = noteScroll;
const sizes = new ResizeObserver(keepUp);
sizes.observe(turns);
sizes.observe(scroller);

composer.form.onsubmit = async (event) => {
  event.preventDefault();
  if (composer.isEmpty()) return;
  if (composer.lacksModelKey()) await editKeys();
  if (!composer.lacksModelKey()) exclusively(send);
};
turns.onsubmit = (event) => {
  event.preventDefault();
  exclusively(() => decide(event.target, event.submitter.value));
};
turns.onclick = ({ target }) => {
  const part = target.closest("summary")?.closest(".card, .reasoning");
  if (!part) return;
  part.dataset.touched = "";
  followsEnd = busy && followsEnd;
};
// In the capture phase, so that an Escape that closes the menu still finds it open.
addEventListener(
  "keydown",
  ({ key }) => key === "Escape" && busy && !$("dialog[open], .menu-open") && stop(),
  { capture: true },
);
onActions({
  stop,
  retry: () => exclusively(retry),
  "copy-answer": (button) => copy($(".source", button.parentElement).content.textContent),
  latest() {
    followsEnd = true;
    keepUp();
  },
});

if (lastTurn()?.dataset.stream) exclusively(() => follow(lastTurn()));
