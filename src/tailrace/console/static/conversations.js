// The list of conversations, and renaming and deleting the open one.

import { $, ask, call, fragment, onActions, toast } from "./page.js";

const thread = $("#composer").dataset.thread;
const session = `/api/sessions/${encodeURIComponent(thread)}`;
const search = $("#search");
let typing;

const listed = (query) =>
  fragment("/console/conversations", { query: { thread, search: search.value, ...query } });

export async function refreshList() {
  const wanted = search.value;
  const items = await listed();
  if (search.value === wanted) $("#conversations").replaceChildren(...items.children);
  const open = $("#conversations [aria-current]");
  if (open) showTitle(open.textContent);
}

function showTitle(title) {
  $("h1").textContent = title;
  document.title = `${title} · Tailrace`;
}

search.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => refreshList().catch((error) => toast(error.message)), 150);
};

addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey)) return;
  const key = event.key.toLowerCase();
  if (key === "k") search.focus();
  else if (key === "o" && event.shiftKey) $("#new-chat").click();
  else return;
  event.preventDefault();
});

onActions({
  async "more-conversations"(button) {
    button.parentElement.replaceWith(await listed({ offset: button.dataset.offset }));
  },
  async rename() {
    const field = $("#rename input");
    field.value = $("h1").textContent;
    field.select();
    if (!(await ask($("#rename")))) return;
    await call(session, { method: "PUT", body: { title: field.value } });
    showTitle(field.value);
    await refreshList();
  },
  async delete() {
    if (!(await ask($("#delete")))) return;
    await call(session, { method: "DELETE" });
    location.replace($("#new-chat").href);
  },
});
