const PAGE = 1000;
const MOST = 20000;
const report = JSON.parse(byId("report").textContent);
let shown = null;

function setStatus(text, classes = "") {
  byId("status").textContent = text;
  byId("status").className = classes;
}

let tokenGiven = null;
function askForToken() {
  tokenGiven ??= new Promise((resolve) => {
    if (sessionStorage.token) fill(byId("refusal"), { class: "stop" }, []).textContent = "That token was refused. Try again.";
    byId("login").showModal();
    byId("login").onclose = () => {
      tokenGiven = null;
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
async function get(path) {
  for (;;) {
    const token = sessionStorage.token;
    const reply = await fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {}, cache: "no-store" });
    if (reply.ok) return reply.json();
    if (reply.status === 404) return null;
    if (reply.status !== 401) throw new Error(`it answered ${reply.status}`);
    if (token === sessionStorage.token) await askForToken();
  }
}

async function openSession() {
  const id = new URLSearchParams(location.hash.slice(1)).get("session") ?? list.current ?? list.entries[0]?.session.id;
  if (id === undefined) return showNotice(report ? "These files hold no model or tool calls." : "No sessions yet. They appear here as spans arrive.");
  if (id !== list.current) {
    list.current = id;
    drawList();
  }
  const session = report ? report.sessions.find((one) => one.id === id) : await get(`v1/sessions/${encodeURIComponent(id)}`);
  // Drawing again what has not changed would drop the user's selection.
  if (id !== list.current || (session && JSON.stringify(session) === JSON.stringify(shown))) return;
  if (shown?.id !== id) byId("session").scrollTop = 0;
  shown = session;
  if (session) showSession(session);
  else showNotice(`There is no session "${id}" here.`);
}

async function loadList() {
  // A session that spends more between two pages can be on both.
  const found = new Map();
  let offset = 0;
  while (offset !== null && offset < MOST) {
    const page = await get(`v1/sessions?offset=${offset}&limit=${PAGE}`);
    for (const session of page.sessions) found.set(session.id, session);
    offset = page.next_offset;
    if (offset === null || offset >= MOST || found.size > list.entries.length) {
      const sessions = [...found.values()];
      const counters = ["cost_usd", "llm_calls", "input_tokens", "output_tokens", "unpriced_calls", "unmetered_calls"];
      const totals = counters.map((name) => [name, sessions.reduce((sum, session) => sum + Number(session[name]), 0)]);
      setSessions(sessions, Object.fromEntries(totals), offset !== null);
      if (list.current === null) await openSession();
    }
  }
}

const lost = (error) => setStatus(`Cannot read the sidecar (${error.message}). Trying again.`, "stop");

// A long list is read less often, so that an open tab takes little of the sidecar's time.
async function keepFresh(load, pause) {
  const began = performance.now();
  if (!document.hidden || list.current === null) {
    await load().then(() => setStatus(`Live · updated ${clock(Date.now())}`), lost);
  }
  setTimeout(keepFresh, Math.min(Math.max(pause, 20 * (performance.now() - began)), 30e3), load, pause);
}

addEventListener("hashchange", () => openSession().catch(lost));
addEventListener("resize", () => shown && showSession(shown));
if (report) {
  setStatus(`Replay of ${counted(report.spans, "span")}${report.left_out ? `, less ${counted(report.left_out, "cheaper session")}` : ""}`);
  setSessions(report.sessions, report.totals, report.left_out > 0);
  openSession();
} else {
  keepFresh(loadList, 3000).then(() => keepFresh(openSession, 3000));
}
