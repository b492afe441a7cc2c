// Providers' keys. They are kept in this browser, and sent as headers with each message.

import { $, STORED_KEYS, ask, onActions } from "./page.js";

const fields = [...document.querySelectorAll("#keys input")];
const stored = () => JSON.parse(localStorage.getItem(STORED_KEYS)) ?? {};

export function keyHeaders() {
  const keys = stored();
  const set = fields.filter((field) => keys[field.name]);
  return Object.fromEntries(set.map((field) => [field.dataset.header, keys[field.name]]));
}

/** The service's name for people, if neither the server nor this browser has a key for it. */
export function missingKey(service) {
  const field = fields.find(({ name }) => name === service);
  return field && !("onServer" in field.dataset) && !stored()[service] ? field.dataset.label : null;
}

export async function editKeys() {
  for (const field of fields) field.value = stored()[field.name] ?? "";
  if (!(await ask($("#keys")))) return;
  const keys = Object.fromEntries(fields.map((field) => [field.name, field.value.trim()]));
  localStorage.setItem(STORED_KEYS, JSON.stringify(keys));
  dispatchEvent(new Event("keyschange"));
}

onActions({ keys: editKeys });
