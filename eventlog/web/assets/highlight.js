// Coming from a search, show where in the step its words are, by the rules that found them.
"use strict";

function highlight(step, query) {
  const HIGHLIGHTS_MAX = 500;
  const LETTER = "[\\p{sc=Latin}\\p{sc=Greek}\\p{sc=Cyrillic}\\p{N}]";
  // Without accents, and with every character where it was.
  const folded = (text) => text.replace(/[\u00c0-\u024f]/g, (letter) => letter.normalize("NFD")[0]);

  function patternOf(term) {
    const isPrefix = /[\p{L}\p{N}]\*$/u.test(term);
    const isHash = /^(?=.*\d)(?=.*[a-f])[0-9a-f]{7,64}$/i.test(term);
    const words = (isHash ? term.slice(0, 7) : isPrefix ? term.slice(0, -1) : term).trim().split(/\s+/);
    const body = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("\\s+");
    const end = isPrefix || isHash ? `${LETTER}*` : `(?:(?!${LETTER})|(?<!${LETTER}))`;
    return `(?:(?<!${LETTER})|(?!${LETTER}))${body}${end}`;
  }

  const texts = document.createTreeWalker(step.querySelector(".body"), NodeFilter.SHOW_TEXT);
  const nodes = [];
  let whole = "";
  while (texts.nextNode()) {
    if (texts.currentNode.parentElement.closest("summary, h3, button, .unseen")) continue;
    nodes.push({ node: texts.currentNode, start: whole.length });
    whole += texts.currentNode.data;
  }

  function rangesOf(pattern) {
    const ranges = [];
    for (const found of folded(whole).matchAll(new RegExp(pattern, "giu"))) {
      if (ranges.length === HIGHLIGHTS_MAX) break;
      const [range, end] = [new Range(), found.index + found[0].length];
      const [first, last] = [nodes.findLast(({ start }) => start <= found.index), nodes.findLast(({ start }) => start < end)];
      range.setStart(first.node, found.index - first.start);
      range.setEnd(last.node, end - last.start);
      ranges.push(range);
    }
    return ranges;
  }

  const terms = [...folded(query).matchAll(/["“]([^"”]*[^"”\s][^"”]*)["”](?!\S)|\S+/g)];
  const patterns = terms.map(([typed, phrase]) => patternOf(phrase ?? typed));
  if (!patterns.length) return true;
  const ranges = rangesOf(patterns.join("|"));
  CSS.highlights?.set("found", new Highlight(...ranges));
  const best = rangesOf(patterns.join("\\s*"))[0] ?? ranges[0]; // Where the words stand together, if they do.
  if (!best) return false;
  const top = () => best.getBoundingClientRect().top;
  const pane = best.startContainer.parentElement.closest(".pair > section, .inside, .prompt");
  pane?.scrollBy(0, top() - pane.getBoundingClientRect().top - pane.clientHeight / 2);
  if (top() > innerHeight * 0.8 || top() < innerHeight * 0.2) scrollBy(0, top() - innerHeight / 2);
  return true;
}
