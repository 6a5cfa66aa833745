// Keeping each part of the page fresh, and saying truly how fresh it is.
const PAUSE = 2000;
const LONGEST_PAUSE = 60e3;
const PATIENCE = 5000;
const GIVE_UP = 60e3;
const LIVE_AGE = 10e3;
const feeds = [];

// `question()` says what the part should show, or gives nothing while it is out of sight. An answer is
// drawn only under the question that it answers. `after` is a feed whose first answer is wanted sooner.
// The sidecar finishes even an abandoned request, so a `costly` feed sends only one at a time.
function feed({ parts, question, ask, draw, after, costly }) {
  const made = { parts, question, ask, draw, after, costly, key: undefined, due: 0 };
  feeds.push(made);
  return made;
}

function updateFeeds() {
  for (const each of feeds) {
    const question = each.question() || undefined;
    const key = JSON.stringify(question);
    if (key !== each.key) {
      if (!each.costly) abandon(each);
      Object.assign(each, { key, answer: undefined, drawn: null, error: null, read: null, due: each.hold ?? 0 });
      for (const part of each.parts) {
        put(part, notice("Loading…"));
        byId(part).scrollTop = 0;
      }
    }
    const waits = each.after && !each.after.read && !each.after.error;
    const due = Date.now() >= each.due && !(document.hidden && each.read);
    if (key && due && !each.request && !waits) load(each, question);
  }
  showStatus();
}

function abandon(each) {
  each.request?.abort();
  Object.assign(each, { request: null, due: 0 });
}

async function load(each, question) {
  const { key } = each;
  const request = (each.request = Object.assign(new AbortController(), { began: Date.now() }));
  const [answer, error] = await each
    .ask(question, AbortSignal.any([request.signal, AbortSignal.timeout(GIVE_UP)]))
    .then(
      (found) => [found, null],
      (failure) => [each.answer, failure],
    );
  updateFeeds(); // The address can change a moment before the event that says so.
  if (each.request !== request) return;
  each.request = null;
  if (each.key !== key) return updateFeeds();
  // What is slow to answer is asked less often, so that an open tab takes little of the sidecar's time.
  const pause = error ? PAUSE : Math.min(Math.max(PAUSE, 10 * (Date.now() - request.began)), LONGEST_PAUSE);
  Object.assign(each, { answer, error, due: source.live ? Date.now() + pause : Infinity });
  if (!error) each.read = request.began;
  else if (!each.read) for (const part of each.parts) put(part, notice(`This cannot be read: ${error.message}.`));
  drawFeed(each);
  updateFeeds();
}

// Drawing again what has not changed would drop the user's selection.
function drawFeed(each) {
  const state = JSON.stringify([each.answer, location.hash, [...expanded], innerWidth]);
  if (each.read && state !== each.drawn) {
    each.drawn = state;
    each.draw(each.answer);
  }
}

function redraw() {
  updateFeeds();
  feeds.forEach(drawFeed);
}

// After an operator's change, answers that were asked for earlier are out of date.
function refreshFeeds() {
  feeds.forEach(abandon);
  updateFeeds();
}

function liveStatus() {
  const [shown, now] = [feeds.filter((each) => each.key), Date.now()];
  const age = now - Math.min(...shown.map((each) => each.read ?? Infinity));
  const waited = now - Math.min(...shown.map((each) => each.request?.began ?? Infinity));
  const seconds = (ms) => (ms < 1000 ? "0 s" : duration(Math.floor(ms / 1000) * 1000));
  const old = age >= 0 ? ` The figures are ${seconds(age)} old.` : "";
  const error = shown.find((each) => each.error)?.error;
  if (byId("login").open) return ["Waiting for the token", ""];
  if (waited > PATIENCE) return [`The sidecar has not answered for ${seconds(waited)}.${old}`, "stop"];
  if (error) return [`Cannot read the sidecar: ${error.message}.${old}`, "stop"];
  if (shown.some((each) => !each.read)) return ["Loading…", ""];
  return age < LIVE_AGE ? [`Live · read ${seconds(age)} ago`, "fine"] : [`Read ${seconds(age)} ago`, "warn"];
}

function showStatus() {
  const [text, tone] = source.live ? liveStatus() : [source.status, ""];
  Object.assign(byId("status"), { textContent: text, className: tone });
}

const settings = feed({
  parts: [],
  question: () => true,
  ask: (_, signal) => source.settings(signal).then(({ trace_url, dimensions }) => ({ trace_url, dimensions })),
  draw: () => showDimensions(),
});
