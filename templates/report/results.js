// The results that src/export/report.cpp wrote. A trial's `time` is a measurement in µs, NNI's metric, or null.

const results = JSON.parse(document.getElementById("results").textContent);
const texts = results.texts;
const unit = results.nni ? "metric" : "µs";
const UNFAILED = new Set(["ok", "unmeasured", "waiting", "running"]);

// NNI's rows end after `competes`. Only the trials of an unmeasured problem have a prediction.
function readTrial(row, subject) {
  const [id, status, time, reason, settings, competes, ...rest] = row;
  const [spread, stage, regime, note, plain, stale, registers, shared, predicted] = rest;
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
    predicted,
    status: texts[status],
    reason: texts[reason],
    stage: texts[stage],
    regime: texts[regime],
    note: texts[note],
  };
}

const subjects = results.subjects.map((stored, index) => {
  const subject = {...stored, index, unit, name: stored.layers.join(" ") || stored.problem};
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

// A subject that has no measurement, with its predictions in the place of times. Any other is returned as it is.
function withPredictions(subject) {
  if (!subject.winner?.predicted) return subject;
  const shown = {...subject, time: subject.winner.predicted, unit: "predicted µs", isPredicted: true};
  shown.trials = subject.trials.map((trial) => ({...trial, subject: shown, time: trial.predicted ?? null}));
  shown.winner = shown.trials.find((trial) => trial.id === subject.winner.id);
  return shown;
}

const predictedSubjects = subjects.map(withPredictions).filter((subject) => subject.isPredicted);
const isBetter = (time, other) => (results.maximise ? time > other : time < other);
const isTimed = (trial) => trial.time !== null && trial.competes;
const hasFailed = (trial) => !UNFAILED.has(trial.status);
