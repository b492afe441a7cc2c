// The message box: its draft, its attachments and its choices.

import { missingKey } from "./keys.js";
import { $, ask, onActions, root, toast } from "./page.js";

const MAX_FILES = 20;
export const form = $("#composer");
const { text, files: picker, agent, model, mode } = form.elements;
const attached = new Map(); // each chip, and its file as a content part
const modelMemory = `tailrace.model.${agent.value}`;
const draftMemory = () => `tailrace.draft${location.search}`;
const providerOf = (name) => name.split(":")[0];
let lastModel;

export const choices = () => ({
  thread_id: form.dataset.thread,
  agent: agent.value,
  model: model.value,
  mode: mode.value,
});

export const isEmpty = () => !text.value.trim() && !attached.size;
export const lacksModelKey = () => missingKey(providerOf(model.value));
export const focus = () => text.focus();

/** Empties the box. `putBack` undoes that, for a message that the server refuses. */
export function take() {
  const said = text.value;
  const files = [...attached];
  text.value = "";
  attached.clear();
  changed();
  return {
    text: said,
    chips: files.map(([chip]) => chip),
    content: [{ type: "text", text: said }, ...files.map(([, part]) => part)],
    putBack() {
      text.value = [said, text.value].filter(Boolean).join("\n");
      for (const [chip, part] of files) attached.set(chip, part);
      changed();
    },
  };
}

function changed() {
  $("#attachments").replaceChildren(...attached.keys());
  $("#send").disabled = isEmpty();
  text.style.height = "auto";
  text.style.height = `${text.scrollHeight}px`;
  sessionStorage.setItem(draftMemory(), text.value.slice(0, 100_000));
}

async function attach(files) {
  const limit = Number(form.dataset.maxFileBytes);
  for (const file of files) {
    if (attached.size >= MAX_FILES) return toast(`A message may have ${MAX_FILES} files.`);
    if (file.size > limit) {
      toast(`${file.name} is over the limit of ${(limit / 2 ** 20).toFixed(1)} MB.`);
      continue;
    }
    const url = file.size && (await asDataUrl(file));
    if (url) attached.set(chipFor(file, url), { type: "file", url, filename: file.name });
    else toast(`${file.name} is empty, or cannot be read.`);
    changed();
  }
}

function asDataUrl(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.result);
    reader.readAsDataURL(file);
  });
}

function chipFor(file, url) {
  const chip = $("#attachment").content.firstElementChild.cloneNode(true);
  $(".clip", chip).textContent = file.name;
  $("button", chip).ariaLabel = `Remove ${file.name}`;
  if (file.type.startsWith("image/")) {
    $("svg", chip).replaceWith(Object.assign(new Image(), { src: url, alt: "" }));
  }
  return chip;
}

function useModel(name) {
  if (![...model.options].some(({ value }) => value === name)) {
    model.add(new Option(name.slice(name.indexOf(":") + 1), name), model.length - 1);
  }
  model.value = lastModel = name;
}

/** Moves off a model that has no key if another has one, and says what is still missing. */
function followKeys() {
  const listed = [...model.options].map(({ value }) => value).filter((name) => name !== "other");
  const usable = listed.find((name) => !missingKey(providerOf(name)));
  if (lacksModelKey() && usable) useModel(usable);
  showKeyHint();
}

function showKeyHint() {
  const forModel = lacksModelKey();
  const forSearch = "searches" in form.dataset && missingKey("tavily");
  $("#key-hint").hidden = !forModel && !forSearch;
  $("#key-hint span").textContent = forModel
    ? `The server has no key for ${forModel}.`
    : "Without a Tavily key, the agent cannot search the web.";
}

model.onchange = async () => {
  const isOther = model.value === "other";
  useModel(isOther ? ((await ask($("#other-model")))?.model.value ?? lastModel) : model.value);
  localStorage.setItem(modelMemory, model.value);
  showKeyHint();
};
agent.onchange = () => {
  location.href = `${root}/console?${new URLSearchParams({ agent: agent.value })}`;
};
picker.onchange = async () => {
  await attach([...picker.files]);
  picker.value = "";
};
text.oninput = changed;
text.onkeydown = (event) => {
  const isTouch = matchMedia("(pointer: coarse)").matches; // its keyboard has no Shift+Enter
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouch) return;
  event.preventDefault();
  form.requestSubmit();
};
text.onpaste = (event) => {
  // A spreadsheet's cells come both as text and as a picture of them.
  const { files, types } = event.clipboardData;
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.classList.toggle("dropping", type === "dragover");
    if (type === "drop") attach([...event.dataTransfer.files]);
  });
}
addEventListener("keyschange", followKeys);
onActions({
  attach: () => picker.click(),
  detach(button) {
    attached.delete(button.closest(".file"));
    changed();
    focus();
  },
});

if (model.length) {
  useModel((!("chosen" in model.dataset) && localStorage.getItem(modelMemory)) || model.value);
}
text.value ||= sessionStorage.getItem(draftMemory()) ?? "";
followKeys();
changed();
