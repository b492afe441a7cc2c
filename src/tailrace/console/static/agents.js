import { $, fragment, onActions } from "./page.js";

onActions({
  async check(button) {
    const path = `/console/agents/${encodeURIComponent(button.dataset.agent)}/check`;
    Object.assign(button, { disabled: true, textContent: "Checking…" });
    try {
      $("#health").replaceChildren(await fragment(path, { method: "POST" }));
    } finally {
      Object.assign(button, { disabled: false, textContent: "Check again" });
    }
  },
  "show-snippet"(chosen) {
    for (const button of chosen.parentElement.children) {
      button.ariaPressed = button === chosen;
      $(`#${button.getAttribute("aria-controls")}`).hidden = button !== chosen;
    }
  },
});
