// Draws the page of an engine, from what src/export/engine_report.cpp wrote. Times are in µs.

const results = JSON.parse(document.getElementById("results").textContent);
const kernels = results.kernels.map((kernel) => ({...kernel, time: kernel.measured ?? kernel.predicted, steps: 0}));
const steps = results.steps.map((step) => ({...step, kernel: kernels[step.kernel]}));
for (const step of steps) ++step.kernel.steps;

const ROW_HEIGHT = 24;
const LANE_WIDTH = 14;
const MOST_LANES = 16;
const NO_DETAIL = "This engine does not record it. Compile the model again to see it.";

const total = (values) => values.reduce((sum, value) => sum + value, 0);
const isPredicted = (kernel) => kernel.measured === null && kernel.time !== null;
const megabytes = (bytes) => `${figure(bytes / 1e6)} MB`;
const timeCell = (time, kernel) => (isPredicted(kernel) ? `${timeText(time)} predicted` : timeText(time));
const ratioCell = (ratio) => `${ratio.toFixed(1)}×`;

function showSummary() {
  const unknown = steps.filter(({kernel}) => kernel.time === null).length;
  const predicted = steps.filter(({kernel}) => isPredicted(kernel)).length;
  document.title = `${results.title}: convtune report`;
  const sentences = [
    `${results.title}, in ${results.dtype} for ${results.gpu}; ${results.verified ? "verified" : "unverified"}.`,
    `Its ${counted(steps.length, "step")} add up to ${timeText(total(steps.map(({kernel}) => kernel.time ?? 0)))} µs,`,
    `and their floors to ${timeText(total(steps.map(({kernel}) => kernel.floor)))} µs.`,
    predicted && `The time of ${counted(predicted, "step")} is predicted, not measured.`,
    unknown && `No time is known for ${counted(unknown, "step")}.`,
    predicted + unknown < steps.length &&
        "Each kernel was measured alone; “convtune bench” times it within the model.",
    `Written by convtune ${results.version}.`,
  ];
  show("summary", sentences.filter(Boolean).join(" "));
}

// The inputs, the steps and the outputs, each with the places of the rows that it reads.
function graphRows() {
  const shift = results.inputs.length;
  const port = (kind) => ({name, type, writers = []}) =>
      ({name, kind, nodes: [type], sources: writers.map((step) => step + shift)});
  return [
    ...results.inputs.map(port("input")),
    ...steps.map((step) => ({
                   ...step,
                   kind: step.kernel.family,
                   sources: [...step.inputs, ...step.sources.map((source) => source + shift)],
                 })),
    ...results.outputs.map(port("output")),
  ];
}

// A row's result runs down a lane until its last reader, as a branch does in a drawing of git's history.
function assignLanes(rows) {
  const lastReaders = rows.map((_, place) => place);
  rows.forEach((row, place) => row.sources.forEach((source) => (lastReaders[source] = place)));
  const busyUntil = [];
  rows.forEach((row, place) => {
    const free = busyUntil.findIndex((end) => end <= place);
    row.lane = Math.min(free < 0 ? busyUntil.length : free, MOST_LANES - 1);
    busyUntil[row.lane] = Math.max(busyUntil[row.lane] ?? 0, lastReaders[place]);
  });
  return busyUntil.length;
}

function graphDrawing(rows) {
  const [width, height] = [LANE_WIDTH * (assignLanes(rows) + 1), ROW_HEIGHT * (rows.length + 1)];
  const x = (place) => LANE_WIDTH * (rows[place].lane + 1);
  const y = (place) => ROW_HEIGHT * (place + 1.5);
  const root = svg("svg", {width, height, "aria-label": "Which step reads which"});
  rows.forEach((row, place) => {
    for (const source of row.sources) {
      const d = `M${x(source)} ${y(source)}V${y(place - 0.7)}Q${x(source)} ${y(place)} ${x(place)} ${y(place)}`;
      root.append(svg("path", {class: "edge", d}, svg("title", {}, `${rows[source].name} to ${row.name}`)));
    }
  });
  rows.forEach((row, place) => {
    root.append(svg("circle", {class: row.kernel ? "step" : "beyond", cx: x(place), cy: y(place), r: 4}));
  });
  return root;
}

function showGraph() {
  const rows = graphRows();
  const longest = most(kernels.map((kernel) => Math.max(kernel.time ?? 0, kernel.floor))) || 1;
  const bars = (floor, {kernel}) => track(
      [isPredicted(kernel) ? "bar pale" : "bar", 0, kernel.time / longest], ["mark", floor / longest, floor / longest]);
  const table = plainTable(
      [
        {title: "step", value: (row) => row.name},
        {title: "kernel", value: (row) => row.kind},
        numberColumn("µs", (row) => row.kernel?.time, (time, row) => timeCell(time, row.kernel)),
        numberColumn("floor µs", (row) => row.kernel?.floor, timeText),
        {title: "time, and the floor as a line", value: (row) => row.kernel?.floor, cell: bars},
        {title: "the model's nodes", value: (row) => row.nodes.join(", ")},
      ],
      rows);
  const legend = "Each row is one call of a kernel, in the order of the run. The floor is the least time that the " +
      "GPU's arithmetic and memory allow. " +
      (results.hasDetail ? "A line joins a step to those that read its result." : `Lines are missing. ${NO_DETAIL}`);
  show("graph", paragraph(legend), html("div", {class: "graph"}, graphDrawing(rows), table));
}

function showMemory() {
  const sizes = `The weights take ${megabytes(results.weightBytes)}, ` +
      `and the workspace for the tensors between steps ${megabytes(results.workspaceBytes)}.`;
  if (!results.hasDetail) return show("memory", paragraph(`${sizes} Its use is not shown. ${NO_DETAIL}`));
  if (!results.workspaceBytes) return show("memory", paragraph(sizes));
  const up = axis("MB in use", [0, results.workspaceBytes / 1e6]);
  const chart = plot(axis("step", [0.5, steps.length + 0.5], {whole: true}), up, 300);
  const level = (bytes, from, to) => [[from + 0.5, bytes / 1e6], [to + 0.5, bytes / 1e6]];
  chart.line("roof", level(results.workspaceBytes, 0, steps.length));
  chart.line("best", steps.flatMap((step, place) => level(step.liveBytes, place, place + 1)));
  steps.forEach(({name, liveBytes}, place) => {
    chart.root.append(chart.dot("trial", place + 1, liveBytes / 1e6, 3, `${name}: ${megabytes(liveBytes)}`));
  });
  const peak = sortedBy(steps, (step) => step.liveBytes, true)[0];
  show("memory", paragraph(`${sizes} The most is in use at ${peak.name}: ${megabytes(peak.liveBytes)}.`), chart.root);
}

function showKernels() {
  const known = (valueOf) => (kernel) => (kernel.time === null ? null : valueOf(kernel));
  show(
      "kernels",
      sortableTable(
          [
            numberColumn("steps", (kernel) => kernel.steps),
            numberColumn("µs in all", known((kernel) => kernel.steps * kernel.time), timeCell),
            numberColumn("µs each", (kernel) => kernel.time, timeCell),
            numberColumn("floor µs", (kernel) => kernel.floor, timeText),
            numberColumn("over floor", known((kernel) => (kernel.floor ? kernel.time / kernel.floor : null)), ratioCell),
            {title: "family", value: (kernel) => kernel.family},
            {title: "problem", value: (kernel) => kernel.problem},
            {title: "parameters", value: (kernel) => kernel.params},
          ],
          kernels, {title: "µs in all", descending: true}));
}

showSummary();
showGraph();
showMemory();
showKernels();
