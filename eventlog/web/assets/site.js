// What every page does: light and dark, filters that apply themselves, and keys for search and rows.
"use strict";

// A plain key press: not part of a shortcut, and not typed into a field.
function isCommand(event) {
  const isTyping = event.target.matches("input:not([type=range]), select, textarea");
  return !(isTyping || event.ctrlKey || event.metaKey || event.altKey);
}

{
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

  // By keyboard, each arrow in a menu is a change, so there the Apply button does it.
  let isPointing = false;
  addEventListener("pointerdown", () => (isPointing = true));
  addEventListener("change", (event) => {
    if (isPointing && event.target.matches(".filters select")) event.target.form.requestSubmit();
  });

  addEventListener("keydown", (event) => {
    isPointing = false;
    if (event.key === "Escape" && event.target.matches("input")) event.target.blur();
    if (!isCommand(event)) return;
    const search = document.querySelector("input[type=search]");
    if (event.key === "/" && search) {
      event.preventDefault();
      search.select();
    } else if (event.key === "j" || event.key === "k") {
      const rows = [...document.querySelectorAll("[data-row]")];
      rows[rows.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1)]?.focus();
    }
  });
}
