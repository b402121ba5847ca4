// The sections about all problems.

const layerColumn = {
  title: "layer",
  value: (subject) => subject.name,
  cell: (_, subject) => subjectLink(subject)
};
const PREDICTED = "Predicted, not measured: these are the cost model's estimates, and may be far off.";
const speedupOf = ({benchmark}) => (benchmark ? benchmark.peerTime / benchmark.time : null);
const speedupText = (speedup) => `${speedup.toFixed(2)}×`;
const tflopsOf = (subject) => (subject.time === null ? null : subject.flops / subject.time / 1e6);
const intensityOf = (subject) => subject.flops / subject.bytes;

function showSummary() {
  const measured = allTrials.filter((trial) => trial.time !== null).length.toLocaleString("en");
  const failed = allTrials.filter(hasFailed).length.toLocaleString("en");
  const scope = results.nni ?
      `An NNI experiment, in which the ${results.maximise ? "largest" : "smallest"} metric wins` :
      `${counted(subjects.length, "problem")} on ${gpus.join(", ")}`;
  document.title = `${results.title}: convtune report`;
  show(
      "summary",
      `${results.title}. ${scope}. ${counted(allTrials.length, "trial")}: ${measured} measured, ` +
          `${failed} failed. Written by convtune ${results.version}.`);
}

// Times of unlike GPUs or regimes are neither averaged nor plotted together.
function perCondition(chosen, draw) {
  const groups = groupBy(chosen, (subject) => `${subject.gpu}; ${subject.isPredicted ? "predicted" : subject.winner.regime}`);
  return [...groups].flatMap(([condition, group]) => [html("h3", {}, condition), ...draw(group)]);
}

function speedupChart(compared) {
  const speedups = compared.map(speedupOf);
  const mean = Math.exp(speedups.reduce((sum, speedup) => sum + Math.log(speedup), 0) / speedups.length);
  const {share} = axis("", [1, ...speedups], {logarithmic: true});
  const bar = (speedup) =>
      track([speedup < 1 ? "bar worse" : "bar", share(1), share(speedup)], ["mark", share(1), share(1)]);
  const columns = [
    layerColumn,
    numberColumn("µs", (subject) => subject.benchmark.time, timeText),
    {title: "peer", value: (subject) => subject.benchmark.peer},
    numberColumn("peer µs", (subject) => subject.benchmark.peerTime, timeText),
    numberColumn("speed-up", speedupOf, speedupText),
    {title: "against 1×, on a log scale", value: speedupOf, cell: bar},
  ];
  const faster = speedups.filter((speedup) => speedup > 1).length;
  return [
    paragraph(`Geometric mean of ${compared.length}: ${speedupText(mean)}. Faster on ${faster}.`),
    sortableTable(columns, compared),
  ];
}

// No library's time can be predicted, so the floor stands in for it.
function predictionChart(predicted) {
  const longest = most(predicted.map((subject) => Math.max(subject.time, subject.floor)));
  const bar = (time, {floor}) => track(["bar pale", 0, time / longest], ["mark", floor / longest, floor / longest]);
  const columns = [
    layerColumn,
    numberColumn("predicted µs", (subject) => subject.time, timeText),
    numberColumn("floor µs", (subject) => subject.floor, timeText),
    {title: "the prediction, and the floor as a line", value: (subject) => subject.time, cell: bar},
  ];
  return [paragraph(PREDICTED), sortableTable(columns, predicted)];
}

function showSpeedups() {
  if (results.nni) return show("speedups", paragraph("NNI records no time of cuDNN."));
  const compared = subjects.filter((subject) => subject.benchmark);
  const comparable = subjects.filter((subject) => subject.hasPeer);
  const predictions = perCondition(predictedSubjects, predictionChart);
  if (!comparable.length)
    return show("speedups", paragraph("Only plain convolutions and GEMMs have a peer."), ...predictions);
  const lacking = comparable.filter((subject) => !subject.benchmark).length;
  const advice =
      `No peer's time is stored for ${counted(lacking, "problem")}. “convtune bench” measures and stores them.`;
  show("speedups", ...perCondition(compared, speedupChart), ...(lacking ? [paragraph(advice)] : []), ...predictions);
}

function rooflinePlot(measured) {
  const ridgeOf = (subject) => (1e3 * subject.peakTflops) / subject.peakGbps;
  const intensities = measured.flatMap((subject) => [intensityOf(subject), ridgeOf(subject) / 4, ridgeOf(subject) * 4]);
  // A few tiny problems would flatten all the others.
  const lowest = tflopsOf(sortedBy(measured, tflopsOf, true)[measured.length >> 1]) / 100;
  const heightOf = (subject) => Math.max(tflopsOf(subject), lowest);
  const isBelow = (subject) => tflopsOf(subject) < lowest;
  const rates = measured.flatMap((subject) => [heightOf(subject), subject.peakTflops / 8, subject.peakTflops * 1.3]);
  const across = axis("FLOP for each byte that must move", intensities, {logarithmic: true});
  const up = axis("TFLOP/s", rates, {logarithmic: true});
  const chart = plot(across, up, 460);
  for (const group of groupBy(measured, (subject) => subject.peakTflops).values()) {
    const {peakTflops, peakGbps} = group[0];
    const start = Math.max(across.low, (1e3 * up.low) / peakGbps);
    const types = [...new Set(group.map((subject) => subject.dtype))].join(", ");
    chart.line("roof", [[start, (start * peakGbps) / 1e3], [ridgeOf(group[0]), peakTflops], [across.high, peakTflops]]);
    chart.label(
        `${types}: ${figure(peakTflops)} TFLOP/s`, {x: chart.x(across.high), y: chart.y(peakTflops) - 9}, "end");
  }
  for (const subject of measured) {
    const {name, dtype, time} = subject;
    const tip = `${name} (${dtype}): ${timeText(time)} ${subject.unit}, ${figure(tflopsOf(subject))} TFLOP/s`;
    const dot = chart.dot(isBelow(subject) ? "beyond" : "layer", intensityOf(subject), heightOf(subject), 5, tip);
    chart.root.append(svg("a", {href: `#${subject.index}`}, dot));
  }
  const legend = (measured[0].isPredicted ? `${PREDICTED} Each point is a winner` : "Each point is a measured winner") +
      `; click one to open it. The roof is the GPU's sustained arithmetic ` +
      `rate and its ${figure(measured[0].peakGbps)} GB/s of memory traffic.` +
      (measured.some(isBelow) ? " Hollow points lie below the plot." : "");
  return [paragraph(legend), chart.root];
}

function showRoofline() {
  if (results.nni) return show("roofline", paragraph("NNI records no problem or GPU."));
  const shown = subjects.filter((subject) => subject.time !== null).concat(predictedSubjects);
  show("roofline", ...(shown.length ? perCondition(shown, rooflinePlot) : [paragraph("No winner is measured.")]));
}

function showWinners() {
  const state = ({winner}) =>
      (!winner                  ? "no winner" :
           winner.time === null ? "unmeasured" :
           winner.stale         ? "stale" :
                                  "");
  const ofKernel = (valueOf) => (subject) => (results.nni || subject.time === null ? null : valueOf(subject));
  show(
      "winners",
      sortableTable(
          [
            layerColumn,
            {title: "GPU", value: (subject) => (gpus.length > 1 ? subject.gpu : null)},
            {title: "state", value: state},
            numberColumn(unit, (subject) => subject.time, timeText),
            numberColumn("TFLOP/s", ofKernel(tflopsOf), (rate) => rate.toFixed(1)),
            numberColumn(
                "roofline", ofKernel((subject) => subject.floor / subject.time),
                (share) => `${Math.round(100 * share)}%`),
            {title: "family", value: ({winner}) => winner && familyOf(winner)},
            numberColumn("trials", (subject) => subject.trials.length),
            {title: "problem", value: (subject) => subject.problem, kind: "whole"},
          ],
          subjects));
}

// Reasons that differ only in their numbers, such as where a wrong value lay, are one reason.
function showFailures() {
  const gist = (trial) => trial.reason.split("\n", 1)[0].replace(/-?\b\d+(\.\d+)?(e[-+]?\d+)?\b/g, "N");
  const groups = [...groupBy(allTrials.filter(hasFailed), (trial) => `${trial.status} ${gist(trial)}`).values()];
  if (!groups.length) return show("failures", paragraph("No trial failed."));
  const largest = most(groups.map((group) => group.length));
  show(
      "failures",
      sortableTable(
          [
            {title: "status", value: ([trial]) => trial.status},
            numberColumn("trials", (group) => group.length),
            {title: "share", value: (group) => group.length, cell: (count) => track(["bar worse", 0, count / largest])},
            {title: "reason, as the first of them gave it", value: ([trial]) => trial.reason},
            {
              title: "first in",
              value: ([trial]) => trial.subject.name,
              cell: (_, [trial]) => subjectLink(trial.subject)
            },
          ],
          groups, {title: "trials", descending: true}));
}
