// The results that src/export/report.cpp wrote. A trial's `time` is a measurement in µs, NNI's metric, or null.

const results = JSON.parse(document.getElementById("results").textContent);
const texts = results.texts;
const unit = results.nni ? "metric" : "µs";
const UNFAILED = new Set(["ok", "unmeasured", "waiting", "running"]);

// NNI's rows end after `competes`.
function readTrial(row, subject) {
  const [id, status, time, reason, settings, competes, spread, stage, regime, note, plain, stale, registers, shared] =
      row;
  return {
    subject,
    id,
    time,
    settings,
    competes,
    spread,
    plain,
    stale,
    registers,
    shared,
    status: texts[status],
    reason: texts[reason],
    stage: texts[stage],
    regime: texts[regime],
    note: texts[note],
  };
}

const subjects = results.subjects.map((stored, index) => {
  const subject = {...stored, index, name: stored.layers.join(" ") || stored.problem};
  subject.trials = stored.trials.map((row) => readTrial(row, subject));
  subject.winner = subject.trials.find((trial) => trial.id === stored.winner);
  subject.time = subject.winner?.time ?? null;
  return subject;
});
const allTrials = subjects.flatMap((subject) => subject.trials);
const gpus = [...groupBy(subjects, (subject) => subject.gpu).keys()];

function forEachParameter(trial, visit) {
  for (let i = 0; i < trial.settings.length; i += 2) visit(texts[trial.settings[i]], texts[trial.settings[i + 1]]);
}

function parametersOf(trial) {
  if (trial.parameters === undefined) {
    const pairs = [];
    forEachParameter(trial, (name, value) => pairs.push(`${name}=${value}`));
    trial.parameters = pairs.join(",");
  }
  return trial.parameters;
}

function familyOf(trial) {
  let family = "";
  forEachParameter(trial, (name, value) => {
    if (name === "family") family = value;
  });
  return family;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key))
      groups.get(key).push(item);
    else
      groups.set(key, [item]);
  }
  return groups;
}

// Math.min(...values) overflows the stack on long lists.
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const isBetter = (time, other) => (results.maximise ? time > other : time < other);
const isTimed = (trial) => trial.time !== null && trial.competes;
const hasFailed = (trial) => !UNFAILED.has(trial.status);
