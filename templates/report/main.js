// Draws the page. The address ends in the number of the chosen problem, so a link can name one.

const chosenSubject = () => subjects[Number(location.hash.slice(1))] ?? subjects[0];

function showSubject() {
  const subject = chosenSubject();
  byId("problem").value = subject.index;
  showProgress(withPredictions(subject));
  showEffects(withPredictions(subject), subject.winner && familyOf(subject.winner));
  showSource(subject);
  showTrials(subject);
}

for (const {index, layers, problem, gpu} of subjects) {
  const label = [layers.join(" "), problem, gpus.length > 1 && gpu].filter(Boolean).join(" · ");
  byId("problem").append(new Option(label, index));
}
byId("problem").onchange = (event) => (location.hash = event.target.value);
byId("words").oninput = byId("every-problem").onchange = () => showTrials(chosenSubject());
addEventListener("hashchange", showSubject);
addEventListener("click", (event) => event.target.closest("a") && byId("one-problem").scrollIntoView());

showSummary();
showSpeedups();
showRoofline();
showWinners();
showFailures();
showSubject();
