import { $, STORED_KEYS, copy, onActions } from "./page.js";

const html = document.documentElement;

function showMenu(shown) {
  document.body.classList.toggle("menu-open", shown);
  $("button.menu").ariaExpanded = shown;
  $("main").inert = shown;
  $(shown ? "#sidebar a" : "button.menu").focus();
}

const menuIsOpen = () => document.body.classList.contains("menu-open");

onActions({
  menu: () => showMenu(!menuIsOpen()),
  dismiss: (button) => button.closest("dialog").close(),
  "copy-code": (button) => copy($("code", button.closest(".code")).textContent),
  theme() {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    html.dataset.theme = (html.dataset.theme || preferred) === "dark" ? "light" : "dark";
    localStorage.setItem("tailrace.theme", html.dataset.theme);
  },
});

// Whoever signs in next must not inherit them.
$("#sign-out")?.addEventListener("submit", () => {
  localStorage.removeItem(STORED_KEYS);
  sessionStorage.clear();
});

addEventListener("keydown", ({ key }) => key === "Escape" && menuIsOpen() && showMenu(false));
addEventListener("hashchange", () => menuIsOpen() && showMenu(false));
matchMedia("(width > 800px)").onchange = () => menuIsOpen() && showMenu(false);

const localTime = new Intl.DateTimeFormat([], {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
  second: "2-digit",
});
for (const time of document.querySelectorAll("time")) {
  time.title = time.dateTime;
  time.textContent = localTime.format(new Date(time.dateTime));
}
