// The session page: fetching steps as they are needed, stepping through them, and following the log.
"use strict";
{
  const POLL_MS = 1000;
  const HIGHLIGHTS_MAX = 500;
  const NEAR_PX = 2000;
  // This many chunks are fetched unasked, so that the browser's own search finds their text.
  const PREFETCHED_CHUNKS_MAX = 20;

  const byId = (id) => document.getElementById(id);
  const run = byId("run");
  const slider = byId("slider");
  const chunkSteps = Number(run.dataset.chunkSteps);
  const stepCount = () => Number(byId("map").dataset.steps);
  const marked = (kind) => byId("map").dataset[kind].split(" ").filter(Boolean).map(Number);
  const button = (action) => document.querySelector(`[data-action=${action}]`);
  const foldOf = (step) => step?.querySelector(":scope > .body > details");

  // Fetching

  const fetches = new WeakMap(); // By chunk. A chunk with no entry is yet to be fetched, or is stale.
  const servedAs = new WeakMap(); // By step: its HTML before the reader opened anything.
  const nearby = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && load(entry.target)),
    { rootMargin: `${NEAR_PX}px` },
  );

  async function fetchPart(address) {
    const response = await fetch(address);
    if (!response.ok) throw new Error(`the viewer answered ${response.status}`);
    const template = document.createElement("template");
    template.innerHTML = await response.text();
    return template.content;
  }

  function load(chunk) {
    const thread = chunk.parentElement;
    if (!fetches.has(chunk) && thread?.dataset.source) {
      const fetched = fetchPart(`${thread.dataset.source}&chunk=${chunk.dataset.chunk}`).then(
        ({ firstElementChild: part }) => {
          if (fetches.get(chunk) !== fetched) return; // The log has moved on since.
          fill(chunk, [...part.children]);
          if (thread !== run) extend(thread, Number(part.dataset.steps));
        },
        () => fetches.delete(chunk),
      );
      fetches.set(chunk, fetched);
    }
    return fetches.get(chunk);
  }

  // Steps that haven't changed stay as they are, with whatever is open, scrolled or selected in them.
  function fill(chunk, steps) {
    const held = new Map([...chunk.children].map((step) => [step.id, step]));
    const wanted = steps.map((step) => {
      const old = held.get(step.id);
      if (old && servedAs.get(old) === step.outerHTML) return old;
      servedAs.set(step, step.outerHTML);
      if (old) carryOver(old, step);
      else if (isExpanded && foldOf(step)) foldOf(step).open = true;
      return step;
    });
    for (const old of [...chunk.children]) if (!wanted.includes(old)) old.remove();
    wanted.forEach((step, index) => chunk.children[index] === step || chunk.insertBefore(step, chunk.children[index]));
    chunk.classList.remove("waiting");
    if (current && !current.isConnected) mark(byId(current.id));
  }

  function carryOver(old, step) {
    if (foldOf(old) && foldOf(step)) foldOf(step).open = foldOf(old).open;
    const thread = old.querySelector(".thread");
    if (thread) step.querySelector(".thread").replaceWith(thread);
  }

  // Give a thread a chunk for each of its steps, to be fetched when the reader comes near.
  function extend(thread, steps) {
    while (thread.children.length * chunkSteps < steps) {
      const chunk = document.createElement("div");
      chunk.className = "chunk waiting";
      chunk.dataset.chunk = thread.children.length;
      thread.append(chunk);
      nearby.observe(chunk);
    }
  }

  async function showWhole(link) {
    const old = link.closest(".step");
    const step = (await fetchPart(link.href)).querySelector(".step");
    servedAs.set(step, servedAs.get(old));
    carryOver(old, step);
    old.replaceWith(step);
    if (old === current) mark(step);
    step.focus({ preventScroll: true });
  }

  // Stepping

  let current = null; // The step that is marked.
  let place = 0; // The number of the step that is marked, or is being fetched to be.
  let openedInPassing = null;
  let isExpanded = false;

  function mark(step) {
    current?.classList.remove("current");
    current = step;
    if (!step) return;
    step.classList.add("current");
    place = Number(step.dataset.step);
    show(step);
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

  async function goTo(number, block = "nearest") {
    if (!(number >= 1 && number <= stepCount())) return;
    place = number;
    const chunk = run.children[Math.floor((number - 1) / chunkSteps)];
    if (!chunk.children[(number - 1) % chunkSteps]?.dataset.step) await load(chunk);
    const step = chunk.children[(number - 1) % chunkSteps];
    if (place !== number || !step?.dataset.step) return;
    if (openedInPassing && !isExpanded) openedInPassing.open = false;
    const fold = foldOf(step);
    openedInPassing = fold && !fold.open ? fold : null;
    if (openedInPassing) fold.open = true;
    mark(step);
    step.scrollIntoView({ block: step.offsetHeight > innerHeight / 2 ? "start" : block });
    if (!byId("stepper").contains(document.activeElement)) step.focus({ preventScroll: true });
  }

  // Where the step is a subagent, go on to the first failure inside it.
  async function goToFailure(number) {
    await goTo(number, "center");
    for (const chunk of current?.querySelector(".thread")?.children ?? []) {
      await load(chunk);
      const failed = chunk.querySelector(".step:not(.inherited) > .body > .call:is(.error, .unanswered)");
      if (place !== number) return;
      if (failed) {
        failed.open = true;
        return failed.scrollIntoView({ block: "center" });
      }
    }
  }

  // Once the reader has scrolled away from the mark, stepping goes on from what is in view.
  function topStep() {
    const below = byId("stepper").getBoundingClientRect().bottom + 16;
    const reaches = (element) => element.getBoundingClientRect().bottom > below;
    return [...([...run.children].find(reaches)?.querySelectorAll(":scope > .step") ?? [])].find(reaches);
  }

  function isInView(step) {
    const box = step?.getBoundingClientRect();
    return Boolean(box) && box.bottom > byId("stepper").offsetHeight && box.top < innerHeight;
  }

  addEventListener("scroll", () => show(isInView(current) ? current : (topStep() ?? current)), { passive: true });

  function origin() {
    const isOnItsWay = place && place !== Number(current?.dataset.step);
    return isOnItsWay || isInView(current) ? place : Number(topStep()?.dataset.step ?? place) - 0.5;
  }

  const after = (numbers) => numbers.find((number) => number > origin()) ?? numbers[0];
  const before = (numbers) => numbers.findLast((number) => number < origin()) ?? numbers.at(-1);
  const actions = {
    next: () => goTo(Math.floor(origin() + 1)),
    previous: () => goTo(Math.ceil(origin() - 1)),
    nextFailure: () => goToFailure(after(marked("failures"))),
    previousFailure: () => goToFailure(before(marked("failures"))),
    nextPrompt: () => goTo(after(marked("prompts")), "start"),
    previousPrompt: () => goTo(before(marked("prompts")), "start"),
    first: () => goTo(1, "center"),
    last: () => goTo(stepCount(), "center"),
    toggle() {
      if (foldOf(current)) foldOf(current).open = !foldOf(current).open;
      openedInPassing = null;
    },
    toggleAll() {
      isExpanded = !isExpanded;
      button("toggleAll").ariaPressed = isExpanded;
      for (const fold of run.querySelectorAll("details")) fold.open = isExpanded;
      current?.scrollIntoView({ block: "nearest" });
    },
    link: () => current && linkTo(current.querySelector(".when"), { copy: true }),
    data: () => current?.querySelector(":scope > .running > .data")?.click(),
    keys: () => byId("keys").togglePopover(),
  };
  const keys = {
    j: "next", k: "previous", f: "nextFailure", F: "previousFailure", p: "nextPrompt", P: "previousPrompt",
    g: "first", G: "last", o: "toggle", e: "toggleAll", l: "link", d: "data", "?": "keys",
  };

  function linkTo(link, { copy }) {
    history.replaceState(null, "", link.href);
    if (copy) navigator.clipboard?.writeText(link.href).catch(() => {}); // It is in the address bar in any case.
  }

  addEventListener("keydown", (event) => {
    const action = event.key === "Enter" && event.target === current ? "toggle" : keys[event.key];
    if (!action || !isCommand(event)) return;
    event.preventDefault();
    actions[action]();
  });

  addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const target = event.target;
    actions[target.closest("[data-action]")?.dataset.action]?.();
    const step = target.closest("#run > .chunk > .step");
    if (step) {
      openedInPassing = null;
      mark(step);
    }
    if (target.matches(".more")) {
      event.preventDefault();
      showWhole(target);
    } else if (step && target.closest(".when")?.parentElement === step) {
      event.preventDefault();
      linkTo(target.closest(".when"), { copy: false });
    }
  });

  run.addEventListener("focusin", ({ target }) => mark(target.closest("#run > .chunk > .step") ?? current));
  slider.addEventListener("input", () => goTo(slider.valueAsNumber, "center"));

  // A subagent's steps are fetched when it is opened.
  run.addEventListener(
    "toggle",
    ({ target }) => {
      if (target.open) target.querySelectorAll(":scope > .thread > .chunk").forEach((chunk) => nearby.observe(chunk));
    },
    { capture: true },
  );

  // In a saved page a link is a fragment, which may name a step inside a subagent.
  async function goToFragment() {
    const step = byId(location.hash.slice(1));
    if (!step?.matches(".step")) return;
    for (let fold = foldOf(step) ?? step.closest("details"); fold; fold = fold.parentElement.closest("details")) {
      fold.open = true;
    }
    await goTo(Number(step.closest("#run > .chunk > .step").dataset.step));
    step.scrollIntoView({ block: "center" });
  }

  // Coming from a search, show where in the step the words are.
  async function highlight(words) {
    const more = current.querySelector(".more");
    if (more) await showWhole(more);
    const pattern = new RegExp(words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|"), "gi");
    const texts = document.createTreeWalker(current.querySelector(".body"), NodeFilter.SHOW_TEXT);
    const ranges = [];
    while (texts.nextNode()) {
      if (texts.currentNode.parentElement.closest("summary, h3, .unseen")) continue;
      for (const found of texts.currentNode.data.matchAll(pattern)) {
        const range = new Range();
        range.setStart(texts.currentNode, found.index);
        range.setEnd(texts.currentNode, found.index + found[0].length);
        if (ranges.length < HIGHLIGHTS_MAX) ranges.push(range);
      }
    }
    CSS.highlights?.set("found", new Highlight(...ranges));
    const pane = ranges[0]?.startContainer.parentElement.closest(".pair > section, .inside, .prompt");
    pane?.scrollBy(0, ranges[0].getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 2);
    if (ranges[0]?.getBoundingClientRect().bottom > innerHeight) {
      scrollBy(0, ranges[0].getBoundingClientRect().top - innerHeight / 2);
    }
  }

  // Following the log

  function reflectMap() {
    slider.max = Math.max(stepCount(), 1);
    button("nextFailure").disabled = marked("failures").length === 0;
    show(isInView(current) ? current : topStep());
  }

  async function catchUp() {
    const news = await fetchPart(`${run.dataset.news}&stamp=${byId("map").dataset.stamp}`);
    if (!news.firstElementChild) return;
    const end = () => document.documentElement.scrollHeight;
    const isFollowing = scrollY + innerHeight >= end() - 8 && (scrollY > 0 || place === stepCount());
    for (const part of [...news.children]) byId(part.id).replaceWith(part);
    extend(run, stepCount());
    for (const chunk of run.querySelectorAll(".chunk")) {
      fetches.delete(chunk);
      nearby.unobserve(chunk); // To observe it afresh is to be told whether it is near.
      nearby.observe(chunk);
    }
    if (isFollowing) {
      await Promise.all([...run.children].slice(-2).map(load));
      scrollTo(0, end());
    }
    reflectMap();
  }

  async function follow() {
    if (!document.hidden) {
      const isLive = await catchUp().then(() => true, () => false);
      const word = isLive ? "live" : "offline";
      if (byId("live").className !== word) byId("live").className = byId("live").textContent = word;
    }
    setTimeout(follow, POLL_MS);
  }

  async function start() {
    if (run.dataset.source) {
      for (const chunk of run.children) {
        if (!chunk.matches(".waiting")) fetches.set(chunk, Promise.resolve());
        for (const step of chunk.children) servedAs.set(step, step.outerHTML);
      }
    }
    reflectMap();
    addEventListener("hashchange", goToFragment);
    await (run.dataset.target ? goTo(Number(run.dataset.target), "center") : goToFragment());
    if (!run.dataset.source) return;
    const words = new URLSearchParams(location.search).get("q")?.match(/[^\s"*]+/g);
    if (words && current) highlight(words);
    for (const chunk of run.children) nearby.observe(chunk);
    setTimeout(follow, POLL_MS);
    for (const chunk of [...run.children].slice(0, PREFETCHED_CHUNKS_MAX)) await load(chunk);
  }

  start();
}
