// Draws the report from its data. Text only ever enters the page as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const CONTEXT_LINES = 3;
const OPEN_AT_FIRST = 4;
const NODE_CHARACTERS = 38;

function make(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  make(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const range = (start, stop) => Array.from({ length: stop - start }, (_, index) => start + index);
const milliseconds = (seconds) => `${(seconds * 1000).toFixed(1)} ms`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// Listings

function tokens(lineNumber) {
  const parts = data.lines[lineNumber];
  return range(0, parts.length / 2).map((i) =>
    html("span", { class: `t${parts[2 * i]}` }, parts[2 * i + 1]),
  );
}

function cells(content, place, kind) {
  const linked = { "data-place": place && place.join(":") };
  const title = place && `from ${data.sources[place[0]].name}:${place[1]}`;
  return [
    html(
      "td",
      { class: "gutter" },
      place ? html("button", { ...linked, title }, `↗${place[1]}`) : [],
    ),
    html("td", { ...linked, class: kind, title }, content),
  ];
}

function listingCells(listing, row, kind) {
  if (row == null) return cells([], null, "absent");
  const [lines, places] = data.listings[listing];
  return cells(tokens(lines[row]), places[row], kind);
}

function table(sides, rows) {
  const columns = range(0, sides).flatMap(() => [html("col", { class: "gutter" }), html("col")]);
  return html("table", {}, html("colgroup", {}, columns), html("tbody", {}, rows));
}

function listingTable(listing, kind) {
  return table(
    1,
    data.listings[listing][0].map((_, row) => html("tr", {}, listingCells(listing, row, kind))),
  );
}

// Passes

function editRows({ before, after }, [tag, oldStart, oldStop, newStart, newStop]) {
  const [removed, added] = tag === "equal" ? [] : ["removed", "added"];
  const row = (offset) =>
    html(
      "tr",
      {},
      listingCells(before, oldStart + offset < oldStop ? oldStart + offset : null, removed),
      listingCells(after, newStart + offset < newStop ? newStart + offset : null, added),
    );
  const count = Math.max(oldStop - oldStart, newStop - newStart);
  if (tag !== "equal" || count <= 3 * CONTEXT_LINES) return range(0, count).map(row);
  const hidden = range(CONTEXT_LINES, count - CONTEXT_LINES);
  const unfold = html(
    "button",
    { click: () => fold.replaceWith(...hidden.map(row)) },
    `${hidden.length} unchanged lines`,
  );
  const fold = html("tr", { class: "fold" }, html("td", { colspan: 4 }, unfold));
  return [
    ...range(0, CONTEXT_LINES).map(row),
    fold,
    ...range(count - CONTEXT_LINES, count).map(row),
  ];
}

function functionSection(func, isOpen) {
  const state =
    func.before == null
      ? "added"
      : func.after == null
        ? "removed"
        : func.edits.length
          ? "changed"
          : "unchanged";
  const section = html(
    "details",
    { class: state },
    html("summary", {}, func.name, html("small", {}, state)),
  );
  const fill = () => {
    if (section.children.length > 1) return;
    if (state === "changed")
      section.append(
        table(
          2,
          func.edits.flatMap((edit) => editRows(func, edit)),
        ),
      );
    else section.append(listingTable(func.after ?? func.before, state));
  };
  section.addEventListener("toggle", fill);
  section.open = isOpen;
  if (isOpen) fill();
  return section;
}

const changedIn = (pass) => pass.functions.filter((func) => func.edits.length);

function passView(pass) {
  const isEdited = (func) => func.before != null && func.after != null;
  const changed = changedIn(pass).sort((a, b) => isEdited(b) - isEdited(a));
  const others = pass.functions.filter((func) => !func.edits.length);
  const facts = `${milliseconds(pass.seconds)}, ${changed.length} of ${counted(pass.functions.length, "function")} changed`;
  return [
    html("h2", {}, pass.name, html("small", {}, facts)),
    ...changed.map((func, index) => functionSection(func, index < OPEN_AT_FIRST)),
    ...others.map((func) => functionSection(func, false)),
  ];
}

// Graphs

function edgePath([x1, y1, width, height], [x2, y2]) {
  const gap = y2 - y1 - height;
  if (gap > 2 * height) {
    // Other nodes lie in between, so come in from the side.
    const side = x1 >= x2 ? 1 : -1;
    const [end, level] = [x2 + (side > 0 ? width : 0), y2 + height / 2];
    const out = end + side * Math.min(24 + gap / 8, 160);
    const [own, middle] = [x1 + (side > 0 ? width : 0), x1 + width / 2];
    const start =
      Math.abs(x1 - x2) < width / 2
        ? `M${own},${y1 + height / 2} C${own + out - end},${y1 + height / 2}`
        : `M${middle},${y1 + height} C${middle},${y1 + height + gap / 2}`;
    return `${start} ${out},${level} ${end},${level}`;
  }
  const [from, to, middle] = [x1 + width / 2, x2 + width / 2, y2 - Math.min(gap / 2, 60)];
  return `M${from},${y1 + height} C${from},${middle} ${to},${middle} ${to},${y2}`;
}

function graphNode({ kind, label, info, place, box: [x, y, width, height] }) {
  const clipped = (text, room) =>
    text.length > room ? `${text.slice(0, Math.max(room - 1, 0))}…` : text;
  const name = clipped(label, NODE_CHARACTERS - 12);
  return svg(
    "g",
    { class: `node ${kind}`, "data-place": place && place.join(":") },
    svg("title", {}, `${label}: ${info}`),
    svg("rect", { x, y, width, height, rx: 4 }),
    svg("text", { x: x + 10, y: y + 17 }, name),
    svg(
      "text",
      { class: "info", x: x + width - 10, y: y + 17 },
      clipped(info, NODE_CHARACTERS - Math.ceil(name.length * 1.2)),
    ),
  );
}

function graphView({ name, nodes, edges, groups }) {
  const extreme = (choose, measure) =>
    nodes.map(({ box }) => measure(...box)).reduce((a, b) => choose(a, b));
  const left = extreme(Math.min, (x) => x) - 140;
  const width = extreme(Math.max, (x, _, across) => x + across) + 140 - left;
  const height = extreme(Math.max, (_, y) => y) + 50;
  const arrow = {
    id: "arrow",
    viewBox: "0 0 8 8",
    refX: 8,
    refY: 4,
    markerWidth: 7,
    markerHeight: 7,
    orient: "auto",
  };
  const operators = nodes.filter((node) => node.kind === "operator").length;
  return [
    html(
      "h2",
      {},
      name,
      html(
        "small",
        {},
        `${counted(operators, "call")}, ${counted(groups.length, "fusion group")} (dashed)`,
      ),
    ),
    svg(
      "svg",
      {
        width,
        height,
        viewBox: `${left} -4 ${width} ${height}`,
        role: "img",
        "aria-label": `Graph of ${name}`,
      },
      svg("marker", arrow, svg("path", { d: "M0,0 L8,4 L0,8 z" })),
      groups.map(({ name, box: [x, y, width, height] }) =>
        svg("rect", { class: "group", x, y, width, height, rx: 8 }, svg("title", {}, name)),
      ),
      edges.map(([from, to]) =>
        svg("path", { class: "edge", d: edgePath(nodes[from].box, nodes[to].box) }),
      ),
      nodes.map(graphNode),
    ),
  ];
}

// Remarks

function remarksView({ name, listing, remarks }) {
  const rows = remarks.map(([kind, rule, block, message, place]) => {
    const text = `${block && `${block}: `}${rule} ${kind}: ${message}`;
    return html("tr", {}, cells(text, place, { declined: "remark", fallback: "removed" }[kind]));
  });
  return [
    html("h2", {}, name, html("small", {}, "what the rules did, and the scheduled kernel")),
    make(table(1, rows), { class: "remarks" }, []),
    listingTable(listing),
  ];
}

// Assembly

function kernelView({ name, listing, place, text }) {
  const kindOf = (line) => (/^\S+:/.test(line) ? "label" : /^\s*[.#]/.test(line) ? "remark" : null);
  const rows = text
    .trimEnd()
    .split("\n")
    .map((line) => html("tr", {}, cells(line, place, kindOf(line))));
  const assembly = make(table(1, rows), { class: "assembly" }, []);
  return [
    html("h2", {}, name, html("small", {}, "the lowered kernel, and its assembly")),
    html("div", { class: "pair" }, listingTable(listing), assembly),
  ];
}

// The source

function showSource(place) {
  const [number, line] = place.split(":").map(Number);
  const { name, first, lines } = data.sources[number];
  const panel = document.getElementById("source");
  const start = Math.max(0, line - first - 200);
  const rows = lines.slice(start, start + 400).map((each, index) => {
    const own = first + start + index;
    return html(
      "tr",
      { class: own === line && "marked" },
      html("td", { class: "gutter" }, `${own}`),
      html("td", {}, tokens(each)),
    );
  });
  const close = html("button", { click: () => (panel.hidden = true) }, "Close");
  panel.replaceChildren(html("h2", {}, html("span", {}, `${name}:${line}`), close), table(1, rows));
  panel.hidden = false;
  panel.querySelector(".marked").scrollIntoView({ block: "center" });
  for (const each of document.querySelectorAll("#view [data-place]")) {
    each.classList.toggle("marked", each.dataset.place === place && !each.closest(".assembly"));
  }
}

// Navigation: the address holds the view and the item, as in #passes/3.

const longest = Math.max(1e-9, ...data.passes.map((pass) => pass.seconds));
const VIEWS = {
  passes: {
    title: "Passes",
    items: data.passes,
    draw: passView,
    isIdle: (pass) => !changedIn(pass).length,
    extras: (pass) => [
      html("small", {}, milliseconds(pass.seconds)),
      html("i", { class: "bar", style: `width: ${(100 * pass.seconds) / longest}%` }),
    ],
  },
  graph: { title: "Graph", items: data.graphs, draw: graphView },
  remarks: {
    title: "Remarks",
    items: data.remarks,
    draw: remarksView,
    extras: ({ remarks }) =>
      remarks.some(([kind]) => kind === "fallback") ? html("small", {}, "fallback") : [],
  },
  assembly: { title: "Assembly", items: data.kernels, draw: kernelView },
};

function chosen() {
  const [given, number] = location.hash.slice(1).split("/");
  const key = Object.hasOwn(VIEWS, given) ? given : "passes";
  const { items, isIdle } = VIEWS[key];
  const first = Math.max(
    0,
    items.findIndex((item) => !isIdle?.(item)),
  );
  return [key, /^\d+$/.test(number) && items[number] ? Number(number) : first];
}

function draw() {
  const [key, number] = chosen();
  const view = VIEWS[key];
  const current = (isCurrent) => (isCurrent ? "page" : null);
  const tabs = Object.entries(VIEWS).map(([each, { title }]) =>
    html("a", { href: `#${each}`, "aria-current": current(each === key) }, title),
  );
  const links = view.items.map((item, index) =>
    html(
      "a",
      {
        href: `#${key}/${index}`,
        title: item.name,
        class: view.isIdle?.(item) && "idle",
        "aria-current": current(index === number),
      },
      html("span", {}, item.name),
      view.extras?.(item) ?? [],
    ),
  );
  const main = document.getElementById("view");
  document.getElementById("tabs").replaceChildren(...tabs);
  document.getElementById("list").replaceChildren(...links);
  links[number]?.scrollIntoView({ block: "nearest" });
  main.replaceChildren(
    ...(view.items.length ? view.draw(view.items[number]) : ["There is nothing to show here."]),
  );
  main.scrollTo(0, 0);
}

addEventListener("hashchange", draw);
addEventListener("click", (event) => {
  const linked = event.target.closest("[data-place]");
  if (linked && !String(getSelection())) showSource(linked.dataset.place);
});
addEventListener("keydown", (event) => {
  const [key, number] = chosen();
  const next = number + ({ j: 1, k: -1 }[event.key] ?? NaN);
  if (VIEWS[key].items[next] && !event.ctrlKey && !event.metaKey) location.hash = `#${key}/${next}`;
});
Object.assign(document.getElementById("error"), { textContent: data.error, hidden: !data.error });
draw();
