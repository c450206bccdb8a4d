// A thread is a run's steps in chunks. This fetches chunks as they are needed, and holds the view still meanwhile.
"use strict";

const byId = (id) => document.getElementById(id);
const run = byId("run");
const foldOf = (step) => step?.querySelector(":scope > .body > details");
const threadIn = (step) => foldOf(step)?.querySelector(":scope > .thread");

// What the reader is looking at stays where it is when something above it grows or shrinks.
// Browsers do this too, but may hold on to a chunk's placeholder and not to the step below it.
const view = {
  element: null,
  top: 0,
  scrolled: 0,
  hold(element) {
    view.element = element;
    view.scrolled = scrollY;
    view.top = element ? element.getBoundingClientRect().top + scrollY : 0;
  },
  steady() {
    const { element, top, scrolled } = view;
    if (!element?.isConnected || !element.getClientRects().length) return;
    const moved = element.getBoundingClientRect().top + scrollY - top;
    if (Math.abs(moved) < 1) return;
    // If the page has become too short for where it was, the browser has scrolled part of the way already.
    const isAtEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 1;
    const hasJumpedToEnd = isAtEnd && scrollY > scrolled; // That was the reader, who must not be pulled back.
    if (!hasJumpedToEnd) scrollTo(scrollX, (isAtEnd ? scrolled : scrollY) + moved);
    view.hold(element);
  },
};
new ResizeObserver(view.steady).observe(document.body);

const threads = (() => {
  const NEAR_PX = 2000;
  const chunkSteps = Number(run.dataset.chunkSteps);
  const fetches = new WeakMap(); // By chunk. A chunk with no entry is yet to be fetched, or is stale.
  const servedAs = new WeakMap(); // By step: its HTML before the reader opened anything.
  const shownSteps = new Map(); // By id, since a step moves to the next chunk when another arrives above it.
  const wholeAt = new WeakMap(); // By step: the address of its uncut text, once the reader has asked for that.
  const nearby = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && load(entry.target)),
    { rootMargin: `${NEAR_PX}px` },
  );

  function load(chunk) {
    const thread = chunk?.parentElement;
    if (thread?.dataset.source && !fetches.has(chunk)) {
      const fetched = fetchPart(`${thread.dataset.source}&chunk=${chunk.dataset.chunk}`).then(
        ({ firstElementChild: part }) => {
          if (fetches.get(chunk) !== fetched) return fetches.get(chunk); // The log has moved on since.
          fill(chunk, [...part.children]);
          extend(thread, Number(part.dataset.steps));
          view.steady();
          run.dispatchEvent(new Event("filled"));
        },
        () => fetches.delete(chunk),
      );
      fetches.set(chunk, fetched);
    }
    return fetches.get(chunk);
  }

  function fill(chunk, steps) {
    const wanted = steps.map((step) => {
      const old = shownSteps.get(step.id);
      const html = step.outerHTML;
      if (old && servedAs.get(old) !== html) renew(old, step);
      else if (!old && run.matches(".expanded") && foldOf(step)) foldOf(step).open = true;
      servedAs.set(old ?? step, html);
      shownSteps.set(step.id, old ?? step);
      return old ?? step;
    });
    arrange(chunk, wanted);
    chunk.classList.remove("waiting");
  }

  function renew(step, fresh) {
    if (!wholeAt.has(step)) return update(step, fresh);
    step.dataset.step = fresh.dataset.step;
    fetchWhole(step).catch(() => {}); // The page says so if the viewer has stopped.
  }

  const fetchWhole = async (step) => update(step, (await fetchPart(wholeAt.get(step))).querySelector(".step"));

  function arrange(parent, wanted) {
    for (const old of [...parent.childNodes]) if (!wanted.includes(old)) old.remove();
    wanted.forEach((node, index) => parent.childNodes[index] === node || parent.insertBefore(node, parent.childNodes[index]));
  }

  // Change only the nodes that differ, so that whatever is open, scrolled or selected stays so.
  function update(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data === fresh.data || (old.data = fresh.data));
    if (old.matches(".thread")) return; // It fetches its own steps.
    for (const { name, value } of fresh.attributes) {
      const kept = name === "class" && old.matches(".current") ? " current" : "";
      if (name !== "open" && old.getAttribute(name) !== value + kept) old.setAttribute(name, value + kept);
    }
    const unused = [...old.childNodes];
    const wanted = [...fresh.childNodes].map((child) => {
      const index = unused.findIndex((each) => each.nodeName === child.nodeName && each.classList?.[0] === child.classList?.[0]);
      if (index < 0) return child;
      const [same] = unused.splice(index, 1);
      update(same, child);
      return same;
    });
    const written = unused.find((child) => child.classList?.contains("written")); // The reader's own doing.
    if (written) wanted.splice(wanted.indexOf(written.previousSibling) + 1, 0, written);
    arrange(old, wanted);
  }

  // Give a thread a chunk for each of its steps, to be fetched when the reader comes near.
  function extend(thread, steps) {
    thread.dataset.steps = steps;
    while (thread.children.length * chunkSteps < steps) {
      const chunk = document.createElement("div");
      chunk.className = "chunk waiting";
      chunk.dataset.chunk = thread.children.length;
      thread.append(chunk);
      nearby.observe(chunk);
    }
  }

  async function stepAt(thread, number) {
    if (thread?.firstElementChild?.matches(".waiting") && thread !== run) await load(thread.firstElementChild);
    const chunk = thread?.children[Math.floor((number - 1) / chunkSteps)];
    const find = () => chunk?.querySelector(`:scope > [data-step="${number}"]`);
    if (!find()) await load(chunk);
    return find();
  }

  async function showWhole(link) {
    const step = link.closest(".step");
    wholeAt.set(step, link.href);
    await fetchWhole(step);
    step.focus({ preventScroll: true });
  }

  // After the log has changed: forget what was fetched, and fetch again what is near.
  function refresh() {
    for (const chunk of run.querySelectorAll(".chunk")) {
      fetches.delete(chunk);
      nearby.unobserve(chunk); // To observe it afresh is to be told whether it is near.
      if (!chunk.closest("details:not([open])")) nearby.observe(chunk);
    }
  }

  // A subagent's steps are fetched when it is opened.
  run.addEventListener(
    "toggle",
    ({ target }) => {
      if (target.open) target.querySelectorAll(":scope > .thread > .chunk").forEach((chunk) => nearby.observe(chunk));
    },
    { capture: true },
  );

  for (const chunk of run.dataset.source ? run.children : []) {
    if (!chunk.matches(".waiting")) fetches.set(chunk, Promise.resolve());
    for (const step of chunk.children) {
      servedAs.set(step, step.outerHTML);
      shownSteps.set(step.id, step);
    }
    nearby.observe(chunk);
  }

  return { load, extend, stepAt, showWhole, refresh, update };
})();
