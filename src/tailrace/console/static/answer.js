// Draws a run's stream into a turn. The frames are described in encoder.py.

import { $, parse } from "./page.js";

const HOLDS_TEXT =
  "p, h1, h2, h3, h4, h5, h6, ul, ol, li, blockquote, div, table, tbody, tr, td, pre, pre > code";

/** Resolves when the run ends, or the stream breaks off. */
export async function draw(response, answer) {
  const painter = new Painter(answer);
  for await (const [kind, ...details] of frames(response)) {
    if (kind === "end") return;
    painter[kind](...details);
  }
}

/** Gives new cards what the reader had opened, and the steps that only a stream tells of. */
export function inherit(card, old) {
  const steps = $(".steps", old);
  $(".steps", card).replaceWith(steps);
  if ("touched" in old.dataset) {
    card.dataset.touched = "";
    $("details", card).open = $("details", old).open;
  }
}

export function cardIn(element, callId) {
  return $(`.card[data-call="${CSS.escape(callId)}"]`, element);
}

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) if (line) yield JSON.parse(line);
  }
}

class Painter {
  #answer;
  #parts = new Map();

  constructor(answer) {
    this.#answer = answer;
  }

  put(key, parent, html) {
    const element = parse(html).firstElementChild;
    const holder = parent && cardIn(this.#answer, parent);
    const siblings = holder ? $(".steps", holder) : this.#answer;
    const old = element.dataset.call && cardIn(siblings, element.dataset.call);
    if (old) {
      inherit(element, old);
      old.replaceWith(element);
    } else {
      siblings.append(element);
    }
    const prose = element.matches(".prose") ? element : $(".prose", element);
    this.#parts.set(key, { element, prose, open: [], pending: null });
  }

  text(key, text) {
    const part = this.#parts.get(key);
    if (!part.pending) {
      let end = part.open.findLast((node) => node.matches?.(HOLDS_TEXT)) ?? part.prose;
      while (end !== part.prose && end.lastElementChild?.matches(HOLDS_TEXT)) {
        end = end.lastElementChild;
      }
      part.pending = Object.assign(document.createElement("span"), { className: "pending" });
      end.append(part.pending);
    }
    part.pending.append(text);
  }

  draw(key, settled, open) {
    const part = this.#parts.get(key);
    for (const node of [...part.open, part.pending]) node?.remove();
    part.open = [...parse(open).childNodes];
    part.pending = null;
    part.prose.append(parse(settled), ...part.open);
  }

  drop(key) {
    this.#parts.get(key).element.remove();
  }

  close(key) {
    const { element } = this.#parts.get(key);
    element.classList.remove("live");
    if (!("touched" in element.dataset)) element.removeAttribute("open");
  }
}
