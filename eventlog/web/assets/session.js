// The session page: stepping through a run, keeping the reader's place in the address, and following the log.
// A step is named by its path: [47] is step 47, and [47, 3] is the third step of the subagent there.
"use strict";
{
  const POLL_MS = 1000;
  const FINDINGS_MS = 5000; // They are worked out from the whole session, so not after every event.
  const END_PX = 96; // The end of a thread counts as seen within this distance.
  const ADDRESS_MS = 400; // Browsers refuse a page that changes its address too often.
  // This many chunks are fetched unasked, so that the browser's own search finds their text.
  const PREFETCHED_CHUNKS_MAX = 20;

  const isServed = Boolean(run.dataset.source);
  const slider = byId("slider");
  const stepCount = () => Number(byId("map").dataset.steps);
  const button = (action) => document.querySelector(`#stepper [data-action=${action}]`);
  const parsePath = (text) => text.split(".").map(Number);
  const marked = (kind) => byId("map").dataset[kind].split(" ").filter(Boolean).map(parsePath);
  const parentOf = (step) => step.parentElement.closest(".step");
  const pathOf = (step) => (step ? [...pathOf(parentOf(step)), Number(step.dataset.step)] : []);
  const nameOf = (step) => pathOf(step).join(".");
  const outermost = (step) => (step && parentOf(step) ? outermost(parentOf(step)) : step);

  function compare(one, other) {
    const index = one.findIndex((number, at) => number !== other[at]);
    return index < 0 ? one.length - other.length : one[index] - (other[index] ?? 0);
  }

  // The reader's place

  let current = null; // The step that is marked.
  let destination = null; // The path of a step that is being fetched to be marked.
  let openedInPassing = null;

  function isInView(element) {
    const box = element?.getBoundingClientRect();
    const isShown = Boolean(box) && !element.parentElement?.closest("details:not([open])");
    return isShown && box.bottom > byId("stepper").offsetHeight && box.top < innerHeight;
  }

  // The innermost step at the top of the window, or its chunk if that is still on its way.
  function atTop(thread = run) {
    const below = byId("stepper").getBoundingClientRect().bottom + 16;
    const reaches = (element) => element.getBoundingClientRect().bottom > below;
    const chunk = [...thread.children].find(reaches);
    const step = [...(chunk?.querySelectorAll(":scope > .step") ?? [])].find(reaches);
    const inner = foldOf(step)?.open && step.getBoundingClientRect().top < below && threadIn(step);
    return (inner && atTop(inner)?.closest(".step")) || (step ?? chunk);
  }

  // Once the reader has scrolled away from the mark, their place is what is in view.
  const place = () => (isInView(current) ? current : (atTop()?.closest(".step") ?? current));

  function mark(step) {
    if (step === current) return;
    current?.classList.remove("current");
    current = step;
    step.classList.add("current");
    settle();
  }

  function settle() {
    view.steady();
    view.hold(isInView(current) ? current : atTop());
    show(outermost(place()));
    rememberSoon();
  }

  function show(step) {
    const total = stepCount().toLocaleString("en");
    if (!step) return void (byId("place").value = `${total} steps`);
    const { step: number, tokens, cost } = step.dataset;
    const spent = [/\d/.test(tokens) && `${tokens} tokens`, /\d/.test(cost) && cost].filter(Boolean).join(" · ");
    slider.value = number;
    slider.ariaValueText = `Step ${Number(number).toLocaleString("en")} of ${total}`;
    byId("place").value = `${slider.ariaValueText}\n${spent || "no tokens counted yet"}`;
  }

  let addressed = ""; // The path that the address names. A step's path changes when another arrives above it.
  let timer = null;

  function addressOf(step) {
    const address = new URL(location.pathname, location);
    address.search = new URLSearchParams({ id: run.dataset.session, step: nameOf(step) });
    return address;
  }

  function remember() {
    timer = clearTimeout(timer);
    const step = current || scrollY > 0 ? place() : null;
    if (!isServed || destination || !step || nameOf(step) === addressed) return;
    addressed = nameOf(step);
    history.replaceState(null, "", addressOf(step));
  }

  function rememberSoon() {
    timer ??= setTimeout(remember, ADDRESS_MS);
  }

  function link(step, { copy }) {
    // An event's link lasts, where a step's number can change. But that of a subagent's event leads to another page.
    const address = isServed && parentOf(step) ? addressOf(step) : step.querySelector(".when").href;
    history.replaceState(null, "", address);
    addressed = nameOf(step);
    if (copy) navigator.clipboard?.writeText(address).catch(() => {}); // It is in the address bar in any case.
  }

  addEventListener("scroll", settle, { passive: true });
  addEventListener("beforeunload", remember);
  run.addEventListener("filled", () => {
    show(outermost(place()));
    rememberSoon();
  });

  // A jump has an entry of its own in the history, so that Back returns to where it was made from.
  function jump(link) {
    remember();
    history.replaceState({ scrolled: scrollY }, "");
    history.pushState(null, "", link.href);
    addressed = link.dataset.go;
    goTo(parsePath(addressed), "start");
  }

  function returnTo({ state }) {
    addressed = new URLSearchParams(location.search).get("step") ?? "";
    if (!state) return addressed && goTo(parsePath(addressed), "start");
    current?.classList.remove("current");
    current = destination = null;
    view.hold(null);
    scrollTo(0, state.scrolled);
    history.replaceState(null, "");
  }

  // Stepping

  async function goTo(path, block = "nearest") {
    if (!(path?.[0] >= 1 && path[0] <= stepCount())) return;
    destination = path;
    let step = null;
    for (const number of path) {
      const inner = await threads.stepAt(step ? threadIn(step) : run, number);
      if (destination !== path) return;
      if (!inner) break;
      if (step) foldOf(step).open = true;
      step = inner;
    }
    destination = null;
    if (!step) return;
    if (openedInPassing && !openedInPassing.contains(step) && !run.matches(".expanded")) openedInPassing.open = false;
    const fold = foldOf(step);
    if (fold !== openedInPassing) openedInPassing = fold && !fold.open ? fold : null;
    if (openedInPassing) fold.open = true;
    mark(step);
    bringIntoView(step, block);
    if (!byId("stepper").contains(document.activeElement)) step.focus({ preventScroll: true });
  }

  function bringIntoView(step, block) {
    step.scrollIntoView({ block: step.offsetHeight > innerHeight / 2 ? "start" : block });
    view.hold(step);
    settle();
  }

  // Where to step on from. A step that is in view but not marked has not been reached yet.
  function origin() {
    if (destination) return destination;
    const path = pathOf(place());
    return path.length && place() !== current ? path.with(-1, path.at(-1) - 0.5) : path;
  }

  // A subagent's steps begin after those that it inherited, which are not shown here.
  async function firstStepIn(thread) {
    for (let number = 1; ; number++) {
      const step = await threads.stepAt(thread, number);
      if (!step?.matches(".inherited")) return step;
    }
  }

  // Go into an open subagent, on among its steps, and at its end among its parent's.
  async function stepBy(direction) {
    if (direction > 0 && !destination && place() === current && foldOf(current)?.open && threadIn(current)) {
      const first = await firstStepIn(threadIn(current));
      if (first) return goTo(pathOf(first));
    }
    for (let path = origin().length ? origin() : [0.5]; path.length; path = path.slice(0, -1)) {
      const number = direction > 0 ? Math.floor(path.at(-1) + 1) : Math.ceil(path.at(-1) - 1);
      if (path.length === 1) return goTo([number]);
      const steps = [];
      for (let step = place(); step; step = parentOf(step)) steps.unshift(step);
      const next = await threads.stepAt(steps[path.length - 1]?.closest(".thread"), number);
      if (next && !next.matches(".inherited")) return goTo(path.with(-1, number));
      if (direction < 0) return goTo(path.slice(0, -1));
    }
  }

  const after = (paths) => paths.find((path) => compare(path, origin()) > 0) ?? paths[0];
  const before = (paths) => paths.findLast((path) => compare(path, origin()) < 0) ?? paths.at(-1);

  function toggleWritten(step) {
    const answer = step?.querySelector(":scope > .body > .answer");
    if (!answer) return;
    const written = answer.nextElementSibling?.matches(".written") && answer.nextElementSibling;
    answer.hidden = !written;
    step.querySelector("[data-action=written]").ariaPressed = answer.hidden;
    if (written) return written.remove();
    answer.after(Object.assign(document.createElement("pre"), { className: "written", textContent: answer.dataset.written }));
  }

  const actions = {
    next: () => stepBy(1),
    previous: () => stepBy(-1),
    nextFailure: () => goTo(after(marked("failures")), "center"),
    previousFailure: () => goTo(before(marked("failures")), "center"),
    nextPrompt: () => goTo(after(marked("prompts")), "start"),
    previousPrompt: () => goTo(before(marked("prompts")), "start"),
    first: () => goTo([1], "center"),
    last: () => goTo([stepCount()], "center"),
    // On a step that has nothing to open, this closes the subagent around it.
    toggle() {
      const step = place() && !foldOf(place()) ? parentOf(place()) : place();
      if (!step) return;
      foldOf(step).toggleAttribute("open");
      openedInPassing = null;
      mark(step);
      bringIntoView(step, "nearest");
      step.focus({ preventScroll: true });
    },
    toggleAll() {
      const step = outermost(place());
      button("toggleAll").ariaPressed = run.classList.toggle("expanded");
      for (const fold of run.querySelectorAll("details")) fold.open = run.matches(".expanded");
      if (step) bringIntoView(step, "nearest");
    },
    written: () => toggleWritten(current),
    link: () => place() && link(place(), { copy: true }),
    data: () => place()?.querySelector(":scope > .running > .data")?.click(),
    keys: () => byId("keys").togglePopover(),
  };
  const keys = {
    j: "next", k: "previous", f: "nextFailure", F: "previousFailure", p: "nextPrompt", P: "previousPrompt",
    g: "first", G: "last", o: "toggle", e: "toggleAll", w: "written", l: "link", d: "data", "?": "keys",
  };

  addEventListener("keydown", (event) => {
    const action = event.key === "Enter" && event.target === current ? "toggle" : keys[event.key];
    if (!action || !isCommand(event)) return;
    event.preventDefault();
    actions[action]();
  });

  addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const target = event.target;
    const step = target.closest(".step");
    if (step) {
      openedInPassing = null;
      mark(step);
    }
    actions[target.closest("[data-action]")?.dataset.action]?.();
    if (target.matches(".more")) {
      event.preventDefault();
      threads.showWhole(target);
    } else if (target.closest(".when")) {
      event.preventDefault();
      link(step, { copy: false });
    } else if (isServed && target.matches("[data-go]")) {
      event.preventDefault();
      jump(target);
    } else if (target.closest("a")) {
      remember();
    }
  });

  run.addEventListener("focusin", ({ target }) => target.closest(".step") && mark(target.closest(".step")));
  slider.addEventListener("input", () => goTo([slider.valueAsNumber], "center"));

  // In a saved page a link is a fragment.
  function goToFragment() {
    const step = byId(location.hash.slice(1));
    return step?.matches(".step") && goTo(pathOf(step), "center");
  }

  // The outline of turns is fetched only while it is open.
  async function loadOutline() {
    const outline = byId("outline");
    if (!isServed || !outline.open) return;
    threads.update(outline.lastElementChild, (await fetchPart(outline.dataset.source)).firstElementChild);
  }

  // Following the log

  function reflectMap() {
    slider.max = Math.max(stepCount(), 1);
    button("nextFailure").disabled = marked("failures").length === 0;
    show(outermost(place()));
  }

  // The run, and each open subagent, whose end the reader can see.
  function followedThreads() {
    const endsInView = (thread) => isInView(thread) && thread.getBoundingClientRect().bottom <= innerHeight + END_PX;
    return [run, ...run.querySelectorAll(".thread")].filter((thread) => !thread.children.length || endsInView(thread));
  }

  let findingsTimer = null;

  function renewFindings() {
    findingsTimer ??= setTimeout(() => {
      findingsTimer = null;
      fillPart(byId("findings"));
    }, FINDINGS_MS);
  }

  async function catchUp() {
    const news = await fetchPart(`${run.dataset.news}&stamp=${byId("map").dataset.stamp}`);
    if (!news.firstElementChild) return;
    const followed = followedThreads().map((thread) => [thread, thread.dataset.steps]);
    document.title = news.querySelector("#heading").dataset.title;
    for (const part of [...news.children]) threads.update(byId(part.id), part);
    threads.extend(run, stepCount());
    threads.refresh();
    loadOutline();
    renewFindings();
    let growing = null;
    for (const [thread, steps] of followed) {
      await threads.load(thread.lastElementChild); // This tells a subagent's thread how long it is now.
      await Promise.all([...thread.children].slice(-2).map(threads.load));
      if (thread.dataset.steps !== steps) growing ??= thread;
    }
    const hidden = growing ? growing.getBoundingClientRect().bottom - innerHeight : 0;
    if (hidden > 0) scrollBy(0, hidden + END_PX / 2);
    reflectMap();
  }

  async function follow() {
    if (!document.hidden) await catchUp().catch(() => {}); // The page says so if the viewer has stopped.
    setTimeout(follow, POLL_MS);
  }

  async function start() {
    if (isServed) history.scrollRestoration = "manual";
    reflectMap();
    addEventListener("hashchange", goToFragment);
    if (isServed) addEventListener("popstate", returnTo);
    byId("outline").addEventListener("toggle", loadOutline);
    const query = new URLSearchParams(location.search).get("q");
    await (run.dataset.target ? goTo(parsePath(run.dataset.target), "center") : goToFragment());
    addressed = nameOf(current);
    if (!isServed) return;
    if (query && current) {
      const more = current.querySelector(".more");
      if (more) await threads.showWhole(more);
      // Setting an answer as Markdown takes out marks that a phrase may hold.
      if (!highlight(current, query) && current.querySelector(":scope > .body > .answer")) {
        toggleWritten(current);
        highlight(current, query);
      }
    }
    setTimeout(follow, POLL_MS);
    for (const chunk of [...run.children].slice(0, PREFETCHED_CHUNKS_MAX)) await threads.load(chunk);
  }

  start();
}
