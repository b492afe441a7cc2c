// What every page's script uses: the DOM, the server, and telling the user.

export const root = document.documentElement.dataset.root;
export const STORED_KEYS = "tailrace.keys";
export const $ = (selector, within = document) => within.querySelector(selector);

/** Only for HTML from this server, which has escaped all text in it. */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/** Calls `actions[name]` with any element that is clicked and has `data-action="name"`. */
export function onActions(actions) {
  document.addEventListener("click", async ({ target }) => {
    const element = target.closest("[data-action]");
    try {
      await actions[element?.dataset.action]?.(element);
    } catch (error) {
      toast(error.message);
    }
  });
}

export class Refusal extends Error {
  constructor(status, { detail, code }) {
    super(detail ?? `The server answered with status ${status}.`);
    Object.assign(this, { status, code });
  }
}

export async function call(path, { method, query, body, headers } = {}) {
  const response = await fetch(root + path + (query ? `?${new URLSearchParams(query)}` : ""), {
    method: method ?? (body ? "POST" : "GET"),
    headers: { "Content-Type": "application/json", ...headers },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  if (response.headers.has("WWW-Authenticate")) location.reload(); // leads to the sign-in page
  throw new Refusal(response.status, await response.json().catch(() => ({})));
}

export async function fragment(path, options) {
  return parse(await (await call(path, options)).text());
}

let toastTimer;

export function toast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), 1500 + 40 * text.length);
}

export async function copy(text) {
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(text);
  } else {
    // A page that is served over plain HTTP has no clipboard API.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    document.execCommand("copy");
  }
  toast("Copied");
}

/** Resolves to the dialog's fields, or to null if it is dismissed. */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? $("form", dialog).elements : null);
  });
}
