// All that the page shows is named after the # of its address, so a link or a reload shows the same.
const LIST_PARAMETERS = ["q", "filter", "sort", "where", "finding", "budget", "key", "since", "until", "offset"];

const address = () => new URLSearchParams(location.hash.slice(1));
const parameter = (name) => address().get(name) ?? "";
const showsSessions = () => parameter("view") === "sessions" || ["session", ...LIST_PARAMETERS].some(parameter);

// The present address with some changes. An empty value removes a parameter.
function changedAddress(changes, base = address()) {
  for (const [name, value] of Object.entries(changes)) {
    base.delete(name);
    for (const each of [value].flat()) if (each) base.append(name, each);
  }
  return `#${base}`;
}

// A fresh view. The period and the grouping are kept for the way back.
const freshAddress = (changes) =>
  changedAddress({ period: parameter("period"), by: parameter("by"), ...changes }, new URLSearchParams());
const toSessions = (filters) => freshAddress({ view: "sessions", ...filters });
const toSession = (id) => freshAddress({ session: id });

// Changes the address with no new entry in the browser's history.
function replaceAddress(changes) {
  history.replaceState(null, "", changedAddress(changes));
  showAddress();
}
