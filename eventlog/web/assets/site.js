// What every page does: light and dark, filters, keys for rows, and noticing a redaction or a stopped viewer.
"use strict";

// A plain key press: not part of a shortcut, and not typed into a field.
function isCommand(event) {
  const isTyping = event.target.matches("input:not([type=range]), select, textarea");
  return !(isTyping || event.ctrlKey || event.metaKey || event.altKey);
}

async function fetchPart(address) {
  const response = await fetch(address);
  if (!response.ok) throw Object.assign(new Error(`the viewer answered ${response.status}`), { status: response.status });
  const template = document.createElement("template");
  template.innerHTML = await response.text();
  return template.content;
}

// Some notices take long to work out, so they come after their page.
const fillPart = (holder) => fetchPart(holder.dataset.part).then((part) => holder.replaceChildren(part), () => {});

{
  const WATCH_MS = 2000;
  const root = document.documentElement;
  const isServed = location.protocol === "http:"; // A saved page keeps nothing in the browser.

  if (isServed) {
    if (localStorage.theme) root.dataset.theme = localStorage.theme;
    // The token is in a cookie by now, and should not travel with a copied address.
    const address = new URL(location);
    if (address.searchParams.has("token")) {
      address.searchParams.delete("token");
      history.replaceState(null, "", address);
    }
  }

  addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const chosen = (root.dataset.theme ?? usual) === "dark" ? "light" : "dark";
    root.dataset.theme = chosen;
    if (isServed) localStorage.theme = chosen === usual ? "" : chosen;
  });

  // Filters

  // Going back, a browser shows the fields as they were left, above figures that are for the address.
  addEventListener("pageshow", () => [...document.forms].forEach((form) => form.reset()));

  // By keyboard, each arrow in a menu is a change, so there the Apply button does it.
  let isPointing = false;
  addEventListener("pointerdown", () => (isPointing = true));
  addEventListener("change", (event) => {
    if (isPointing && event.target.matches(".filters select")) event.target.form.requestSubmit();
  });

  // Rows

  const rowOf = (element) => element.closest("tr, li, .listed-call");

  addEventListener("keydown", (event) => {
    isPointing = false;
    if (event.key === "Escape" && event.target.matches("input")) event.target.blur();
    if (!isCommand(event)) return;
    const search = document.querySelector("input[type=search]");
    if (event.key === "/" && search) {
      event.preventDefault();
      search.select();
    } else if (event.key === "j" || event.key === "k") {
      const links = [...document.querySelectorAll("[data-row]")];
      const index = links.findIndex((link) => rowOf(link) === rowOf(event.target));
      links[index + (event.key === "j" ? 1 : -1)]?.focus();
    } else if (event.key === "o") {
      event.target.closest(".listed-call")?.querySelector("details").toggleAttribute("open");
    }
  });

  addEventListener("click", async (event) => {
    if (!event.target.matches(".listed-call .more")) return;
    event.preventDefault();
    const pair = event.target.closest(".pair");
    const link = rowOf(pair).querySelector("[data-row]");
    pair.replaceWith((await fetchPart(event.target.href)).querySelector(".pair"));
    link.focus({ preventScroll: true });
  });

  // Sorting changes the tables where they stand, so that the reader stays where they are.

  const SORTED = "table, .pager, .filters, .switch, .plot";

  addEventListener("click", async (event) => {
    const link = event.target.closest("[data-sort]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const shown = document.querySelectorAll(SORTED);
    const fresh = await fetchPart(link.href).then((page) => page.querySelectorAll(SORTED), () => []);
    if (fresh.length !== shown.length) return location.assign(link.href);
    const headings = () => [...document.querySelectorAll("[data-sort]")];
    const index = headings().indexOf(link);
    shown.forEach((part, at) => part.replaceWith(fresh[at]));
    headings()[index]?.focus({ preventScroll: true });
    history.replaceState(null, "", link.href);
  });

  // Watching the log, in a background tab too: its title can hold a secret.

  async function watch() {
    const state = await fetchPart("/parts/redactions").then(
      // The address holds the reader's place, so loading it afresh is the sure way to drop all redacted text.
      (part) => (part.textContent === document.body.dataset.redactions || location.reload(), "live"),
      (error) => (error.status === 403 ? "restarted" : "stopped"),
    );
    for (const name of ["restarted", "stopped"]) document.getElementById(name).hidden = state !== name;
    const light = document.getElementById("live");
    const word = state === "live" ? "live" : "offline";
    if (light && light.className !== word) light.className = light.textContent = word;
    setTimeout(watch, WATCH_MS);
  }

  addEventListener("DOMContentLoaded", () => {
    if (document.body.dataset.redactions) setTimeout(watch, WATCH_MS);
    document.querySelectorAll("[data-part]").forEach(fillPart);
    document.querySelector(".version-list [aria-current]")?.scrollIntoView({ block: "nearest" });
  });
}
