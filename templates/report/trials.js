// The table of trials.

const trialOrder = {
  title: unit,
  descending: results.maximise
};
const abiOf = (trial) => (results.nni ? "" : trial.plain ? "plain" : "extended");
const statusOf = (trial) => (trial.stale ? `${trial.status} (stale)` : trial.status);

function trialColumns(ofEveryProblem) {
  const severalRegimes = allTrials.some((trial) => trial.regime !== allTrials[0].regime);
  return [
    numberColumn("trial", (trial) => trial.id),
    ofEveryProblem &&
        {title: "layer", value: (trial) => trial.subject.name, cell: (_, trial) => subjectLink(trial.subject)},
    ofEveryProblem && gpus.length > 1 && {title: "GPU", value: (trial) => trial.subject.gpu},
    severalRegimes && {title: "regime", value: (trial) => trial.regime},
    {title: "status", value: statusOf},
    numberColumn(unit, (trial) => trial.time, timeText),
    numberColumn("spread", (trial) => trial.spread, timeText),
    {title: "stage", value: (trial) => trial.stage},
    numberColumn("registers", (trial) => trial.registers),
    numberColumn("shared", (trial) => trial.shared),
    {title: "family", value: familyOf},
    {title: "abi", value: abiOf},
    {title: "parameters", value: parametersOf, kind: "whole"},
    {title: "reason", value: (trial) => trial.reason},
    {title: "note", value: (trial) => trial.note},
  ].filter(Boolean);
}

function wordsOf(trial) {
  const {id, subject, stage, regime, reason, note} = trial;
  return (trial.words ??= [
    id, subject.name, statusOf(trial), stage, regime, abiOf(trial), parametersOf(trial), reason, note
  ].join(" ").toLowerCase());
}

function showTrials(subject) {
  const ofEveryProblem = byId("every-problem").checked;
  const wanted = byId("words").value.toLowerCase().split(/\s+/).filter(Boolean);
  const trials = (ofEveryProblem ? allTrials : subject.trials)
                     .filter((trial) => wanted.every((word) => wordsOf(trial).includes(word)));
  show(
      "trials",
      trials.length ? sortableTable(trialColumns(ofEveryProblem), trials, trialOrder) : paragraph("No trial fits."));
}
