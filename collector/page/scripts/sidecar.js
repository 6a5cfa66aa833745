// The page's source when the sidecar serves it: the API, and the token that it may need.
let tokenGiven = null;
function askForToken() {
  tokenGiven ??= new Promise((resolve) => {
    if (sessionStorage.token)
      fill(byId("refusal"), { class: "stop" }).textContent = "That token was refused. Try again.";
    byId("login").showModal();
    byId("login").onclose = () => {
      tokenGiven = null;
      refreshFeeds();
      resolve();
    };
  });
  return tokenGiven;
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  byId("token").value = "";
  byId("login").close();
});

// Paths are relative, so that the page also works under a proxy's prefix.
async function request(path, token, options) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(path, { headers, cache: "no-store", ...options }).catch(() => {
    throw new Error("it does not answer");
  });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(body.error ?? `it answered ${reply.status}`), { status: reply.status });
}

async function get(path, query, signal) {
  const token = sessionStorage.token;
  try {
    return await request(`v1/${path}?${changedAddress(query, new URLSearchParams()).slice(1)}`, token, { signal });
  } catch (error) {
    if (error.status !== 401) throw error;
    if (token === sessionStorage.token) await askForToken();
    return get(path, query, signal);
  }
}

const orNothing = (error) => (error.status === 404 ? null : Promise.reject(error));

// The time left changes with every answer, and would have an idle page drawn again and again.
async function getBudgets(query, signal) {
  const { budgets } = await get("budgets", query, signal);
  return budgets.map(({ seconds_left, ...state }) => state);
}

const source = {
  live: true,
  periods: ["30d", "24h", "7d", "last week", "this month", "last month", "all"],
  settings: (signal) => get("page", {}, signal),
  spend: (since, by, signal) => get("spend", { since, by, limit: 100 }, signal),
  trend: (since, signal) => get("spend", { since, by: since === "24h" ? "hour" : "day" }, signal),
  budgets: (signal) => getBudgets({ limit: 50 }, signal),
  sessions: (query, signal) => get("sessions", query, signal),
  async session(id, signal) {
    const session = await get(`sessions/${encodeURIComponent(id)}`, { follow: true }, signal).catch(orNothing);
    const keys = Object.entries(session?.budget_keys ?? {}).map(([name, keys]) => ({ name, key: keys.at(-1) }));
    const found = await Promise.all(keys.map((query) => getBudgets(query, signal).catch(orNothing)));
    return session && { ...session, budgets: nonEmpty(found) };
  },
};
