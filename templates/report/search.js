// The sections about the search for one problem.

const MOST_VALUES = 12;
const MOST_DOTS = 2000;
const NOTHING_MEASURED = "No trial of this problem is measured.";

function showProgress(subject) {
  const competing = subject.trials.filter((trial) => trial.competes);
  const points = competing.map((trial, place) => ({trial, count: place + 1})).filter(({trial}) => isTimed(trial));
  if (!points.length) return show("progress", paragraph(NOTHING_MEASURED));
  const times = points.map(({trial}) => trial.time);
  // Hopeless trials would flatten the line, which starts at the first.
  const highest = results.nni ? Infinity : Math.max(2 * least(times), 1.1 * times[0]);
  const up = axis(subject.unit, [least(times), Math.min(most(times), highest)]);
  const chart = plot(axis("trials", [1, competing.length], {whole: true}), up, 340);
  const dot = (kind, {trial, count}, radius) => {
    const tip = `Trial ${trial.id}: ${timeText(trial.time)} ${subject.unit}\n${parametersOf(trial)}`;
    return chart.dot(trial.time > highest ? "beyond" : kind, count, Math.min(trial.time, highest), radius, tip);
  };

  const stride = Math.ceil(points.length / MOST_DOTS);
  chart.root.append(...points.filter((_, place) => place % stride === 0).map((point) => dot("trial", point, 3)));
  let best = times[0];
  const steps = [[points[0].count, best]];
  for (const {trial, count} of points) {
    if (!isBetter(trial.time, best)) continue;
    steps.push([count, best], [count, trial.time]);
    best = trial.time;
  }
  chart.line("best", [...steps, [competing.length, best]]);
  const won = points.find(({trial}) => trial === subject.winner);
  if (won) chart.root.append(dot("chosen", won, 5));

  const leftOut = subject.trials.length - competing.length;
  const notes = [
    subject.isPredicted && PREDICTED,
    `The line is the best so far, and ends at ${timeText(best)}${results.nni ? "" : ` ${subject.unit}`}.`,
    won && `The orange point is the winner${won.trial.time === best || subject.isPredicted ? "" : ", which a more careful timing chose"}.`,
    most(times) > highest && "Hollow points lie above the plot.",
    stride > 1 && `One trial in ${stride} is drawn; the line follows all.`,
    leftOut && `Left out here and below, as stale or of another regime: ${counted(leftOut, "trial")}.`,
  ];
  show("progress", paragraph(notes.filter(Boolean).join(" ")), chart.root);
}

// From each parameter's name, to each of its values, to the times of the trials that had it.
function timesByParameter(trials) {
  const parameters = new Map();
  for (const trial of trials) {
    forEachParameter(trial, (name, value) => {
      const values = parameters.get(name) ?? parameters.set(name, new Map()).get(name);
      (values.get(value) ?? values.set(value, []).get(value)).push(trial.time);
    });
  }
  return parameters;
}

// Too many values, as of a continuous parameter, are joined into ranges.
function effectRows(timesByValue) {
  const unsorted = [...timesByValue.keys()];
  const values = sortedBy(unsorted, unsorted.every((value) => isFinite(value)) ? Number : String, false);
  const short = (value) => (isFinite(value) ? figure(Number(value)) : value);
  const size = Math.ceil(values.length / MOST_VALUES);
  const rows = [];
  for (let first = 0; first < values.length; first += size) {
    const range = values.slice(first, first + size);
    const times = Float64Array.from(range.flatMap((value) => timesByValue.get(value))).sort();
    rows.push({
      label: range.length === 1 ? range[0] : `${short(range[0])} to ${short(range.at(-1))}`,
      count: times.length,
      best: times.at(results.maximise ? -1 : 0),
      median: (times[(times.length - 1) >> 1] + times[times.length >> 1]) / 2,
    });
  }
  return rows;
}

function effectPanel(name, timesByValue) {
  const rows = effectRows(timesByValue);
  const ends = [0, ...rows.flatMap((row) => [row.best, row.median])];
  const share = (time) => (time - least(ends)) / (most(ends) - least(ends) || 1);
  const bars = (_, row) => track(["bar pale", share(0), share(row.median)], ["bar", share(0), share(row.best)]);
  return html(
      "div", {}, html("h3", {}, name),
      plainTable(
          [
            {title: "value", value: (row) => row.label},
            numberColumn("trials", (row) => row.count),
            numberColumn("best", (row) => row.best, timeText),
            numberColumn("median", (row) => row.median, timeText),
            {title: "", value: (row) => row.best, cell: bars},
          ],
          rows));
}

// A parameter means something else in each family, so one family is shown at a time.
function showEffects(subject, chosenFamily) {
  const families = groupBy(subject.trials.filter(isTimed), familyOf);
  if (!families.size) return show("effects", paragraph(NOTHING_MEASURED));
  const family = families.has(chosenFamily) ? chosenFamily : families.keys().next().value;
  const parameters = [...timesByParameter(families.get(family))].filter(([name]) => name !== "family");
  const panels = parameters.filter(([, values]) => values.size > 1).map(([name, values]) => effectPanel(name, values));
  const fixed =
      parameters.filter(([, values]) => values.size === 1).map(([name, values]) => `${name}=${[...values.keys()]}`);
  const parts = [paragraph(
      `The best (solid) and median (pale) ${subject.unit} of the trials with each value. A search chooses ` +
      "what it tries, so other parameters differ between the rows too.")];
  if (subject.isPredicted) parts.unshift(paragraph(PREDICTED));
  if (families.size > 1) {
    const timesByFamily = new Map([...families].map(([name, trials]) => [name, trials.map((trial) => trial.time)]));
    panels.unshift(effectPanel("family", timesByFamily));
    const choice =
        html("select", {}, ...[...families.keys()].map((name) => new Option(name, name, false, name === family)));
    choice.onchange = () => showEffects(subject, choice.value);
    parts.push(html("p", {}, html("label", {}, "Parameters of the family ", choice)));
  }
  parts.push(html("div", {class: "panels"}, ...panels));
  if (fixed.length) parts.push(paragraph(`Never varied: ${fixed.join(", ")}.`));
  show("effects", ...parts);
}

function showSource({winner, source}) {
  if (!winner) return show("source", paragraph("No trial won."));
  const result = winner.time === null ? "unmeasured and unverified" : `${timeText(winner.time)} ${unit}`;
  const doubt = winner.stale ? ", stale" : "";
  const heading = paragraph(`Trial ${winner.id}, ${result}${doubt}: ${parametersOf(winner)}`);
  if (!source)
    return show("source", heading, paragraph("No source is stored. “convtune export --shape …” renders it."));
  const code = html("pre", {tabindex: 0}, source.map((line) => texts[line]).join("\n"));
  show(
      "source", heading, paragraph(`“convtune export --trial ${winner.id} --format cuda” writes it with its launcher.`),
      code);
}
