// A session's running total against its cap, with a tick for each step and a pin for each decision.
const DROPPED_WIDTH = 0.25;

const droppedSteps = ({ steps }) => (steps.length ? steps[0].number - 1 : 0);

// A record keeps only its latest steps, so a running total starts at what the earlier ones spent.
function runningTotal(session, unit) {
  const [total, part] = {
    usd: [Number(session.cost_usd), (step) => Number(step.cost_usd)],
    tokens: [tokensOf(session), tokensOf],
    calls: [session.llm_calls, (step) => Number(step.kind === "model")],
  }[unit];
  const parts = session.steps.map(part);
  const earlier = total - parts.reduce((sum, value) => sum + value, 0);
  const totals = [earlier > total * 1e-9 ? earlier : 0];
  for (const value of parts) totals.push(totals.at(-1) + value);
  return totals;
}

// `marks` are the decisions, each with its step.
function sessionChart(session, marks, width) {
  const [{ cap, steps }, dropped] = [session, droppedSteps(session)];
  const unit = cap?.unit ?? (Number(session.cost_usd) || !tokensOf(session) ? "usd" : "tokens");
  const totals = runningTotal(session, unit);
  const limit = Number(cap?.limit);
  // A cap far above the spend would flatten the curve.
  const capInSight = cap && (limit <= totals.at(-1) * 5 || !totals.at(-1));
  const top = Math.max(totals.at(-1), capInSight ? limit : 0) * 1.1 || 1;
  const [left, right, roof, floor] = [58, width - 10, 26, 170];
  const firstKept = left + (right - left) * Math.min(DROPPED_WIDTH, dropped / (dropped + steps.length) || 0);
  const pitch = (right - firstKept) / Math.max(steps.length, 1);
  const x = (step) =>
    step < dropped ? left + ((firstKept - left) * step) / dropped : firstKept + pitch * (step - dropped);
  const y = (value) => floor - ((floor - roof) * value) / top;

  const title = `Cumulative ${{ usd: "cost", tokens: "tokens", calls: "model calls" }[unit]}`;
  const svg = shape(
    "svg",
    { viewBox: `0 0 ${width} 190`, role: "img", "aria-label": title },
    gridLines(top, unit, left, right, y),
  );
  const points = totals.map((value, place) => `${x(dropped + place)},${y(value)}`).join(" ");
  svg.append(
    shape("polygon", {
      class: "area",
      points: `${firstKept},${floor} ${points} ${x(dropped + steps.length)},${floor}`,
    }),
    shape("polyline", { class: "curve", points }),
  );
  if (dropped) {
    const known = marks.filter((mark) => unit === "usd" && mark.cost_usd && mark.step < dropped);
    const corners = [[0, 0], ...known.map((mark) => [mark.step, mark.cost_usd]), [dropped, totals[0]]];
    svg.append(
      shape("polyline", {
        class: "dropped",
        points: corners.map(([step, value]) => `${x(step)},${y(value)}`).join(" "),
      }),
    );
    if (firstKept - left > 90) svg.append(shape("text", { x: left, y: floor + 15 }, `${count(dropped)} not kept`));
  }
  if (capInSight) {
    const label = shape("text", { x: firstKept + 6, y: y(limit) - 6 }, `${cap.budget}: cap ${amount(limit, unit)}`);
    svg.append(shape("g", { class: "cap" }, shape("line", { x1: left, x2: right, y1: y(limit), y2: y(limit) }), label));
  }
  steps.forEach((step, place) => {
    const gap = Math.min(2, pitch / 4);
    const box = { x: x(step.number - 1) + gap / 2, y: floor + 7, width: pitch - gap, height: 9, rx: 2 };
    const tip = shape("title", {}, `${step.name}: ${amount(totals[place + 1], unit)} so far`);
    svg.append(shape("rect", { class: `tick ${step.error ? "failed" : step.kind}`, ...box }, tip));
  });
  // Heads that would cover each other move to the left, and their stems lean.
  const pinned = marks.filter((mark) => mark.step !== null);
  const spacing = Math.min(20, (right - left) / pinned.length);
  let free = right;
  for (const [place, mark] of [...pinned.entries()].reverse()) {
    const head = Math.max(Math.min(x(mark.step), free), 10 + spacing * place);
    free = head - spacing;
    const pin = shape(
      "g",
      { class: `pin ${tone(mark.kind)}` },
      shape("title", {}, `${KINDS[mark.kind]} at step ${mark.step}: ${reasonOf(mark)}`),
      shape("polyline", { points: `${head},10 ${x(mark.step)},${roof} ${x(mark.step)},${floor}` }),
      shape("circle", { cx: head, cy: 10, r: 9 }),
      shape("text", { x: head, y: 14 }, mark.number),
    );
    pin.onclick = () => mark.row.scrollIntoView({ block: "center" });
    svg.append(pin);
  }
  const key = [
    ["model", "model call"],
    ["tool", "tool"],
    ["failed", "error"],
  ].map(([kind, name]) => el("span", `dot ${kind}`, name));
  const note = cap ? `${amount(cap.spent, unit)} of the ${amount(limit, unit)} cap` : "no per-session cap";
  return [el("div", "heading", el("h3", "", title, el("span", "soft", note)), el("div", "key", key)), svg];
}
