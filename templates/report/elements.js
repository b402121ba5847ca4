// Building blocks. Stored text only ever becomes a text node or a tooltip, never markup.

const PAGE_ROWS = 200;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
    filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const paragraph = (text) => html("p", {}, text);
const byId = (id) => document.getElementById(id);
const show = (id, ...children) => byId(id).replaceChildren(...children);
const subjectLink = (subject) => html("a", {href: `#${subject.index}`}, subject.name);

const figure = (value) => String(Number(value.toPrecision(4)));
const timeText = (time) => (results.nni ? String(Number(time.toPrecision(6))) : time.toFixed(2));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Each piece is [class, from, to], in shares of the width.
function track(...pieces) {
  const place = (from, to) => `left: ${100 * Math.min(from, to)}%; width: ${100 * Math.abs(to - from)}%`;
  const bars = pieces.map(([kind, from, to]) => html("div", {class: kind, style: place(from, to)}));
  return html("div", {class: "track"}, ...bars);
}

// A column has a `title`, a `value` to sort by, and perhaps a `cell` that shows it and a `kind` that styles it.
const numberColumn = (title, value, cell = String) => ({title, value, cell, kind: "number"});
const isBlank = (value) => value === null || value === undefined || value === "";

function tableRow(columns, row) {
  const cells = columns.map(({value: valueOf, cell = String, kind = ""}) => {
    const value = valueOf(row);
    const content = isBlank(value) ? "" : cell(value, row);
    return html("td", {class: kind, title: typeof value === "string" ? value : ""}, content);
  });
  return html("tr", {class: row.subject?.winner === row ? "winner" : ""}, ...cells);
}

function plainTable(columns, rows) {
  const heads = columns.map(({title, kind = ""}) => html("th", {class: kind}, title));
  const body = html("tbody", {}, ...rows.map((row) => tableRow(columns, row)));
  return html("table", {}, html("thead", {}, html("tr", {}, ...heads)), body);
}

// Blanks come last in either direction.
function sortedBy(rows, valueOf, descending) {
  const keys = rows.map(valueOf);
  const places = [...keys.keys()];
  const sign = descending ? -1 : 1;
  const known = places.filter((place) => !isBlank(keys[place]));
  known.sort((a, b) => (keys[a] < keys[b] ? -sign : keys[a] > keys[b] ? sign : 0));
  return known.concat(places.filter((place) => isBlank(keys[place]))).map((place) => rows[place]);
}

function button(label, onClick, enabled = true) {
  return Object.assign(html("button", {}, label), {onclick: onClick, disabled: !enabled});
}

// Only one page of rows is ever in the document. Columns that are blank throughout are left out. A click on a heading
// changes `order`: the `title` of a column, and whether it is `descending`.
function sortableTable(allColumns, rows, order = {}) {
  const columns = allColumns.filter((column) => rows.some((row) => !isBlank(column.value(row))));
  const frame = html("div", {});
  let sorted;

  function sort() {
    const column = columns.find(({title}) => title === order.title);
    sorted = column ? sortedBy(rows, column.value, order.descending) : rows;
    draw(0);
  }

  function sortBy(title) {
    const scrolled = frame.firstChild.scrollLeft;
    Object.assign(order, {title, descending: order.title === title && !order.descending});
    sort();
    frame.firstChild.scrollLeft = scrolled;
    frame.querySelector("[aria-sort] button").focus({preventScroll: true});
  }

  function draw(first) {
    const end = Math.min(first + PAGE_ROWS, rows.length);
    const table = plainTable(columns, sorted.slice(first, end));
    table.querySelectorAll("th").forEach((head, place) => {
      const {title} = columns[place];
      head.replaceChildren(button(title, () => sortBy(title)));
      if (title === order.title) head.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
    });
    frame.replaceChildren(html("div", {class: "scroller"}, table));
    if (rows.length <= PAGE_ROWS) return;
    const position = `${first + 1} to ${end} of ${counted(rows.length, "row")}`;
    const previous = button("Previous", () => draw(first - PAGE_ROWS), first > 0);
    const next = button("Next", () => draw(end), end < rows.length);
    frame.append(html("p", {class: "controls"}, previous, next, position));
  }

  sort();
  return frame;
}
