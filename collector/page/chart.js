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

function gridStep(top, unit) {
  const power = 10 ** Math.floor(Math.log10(top / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= top / 4);
  return unit === "usd" ? step : Math.max(1, step);
}

// `marks` are the decisions, each with the number of steps that came before it.
function chart(session, marks, width, onMark) {
  const { cap, steps } = session;
  const unit = cap?.unit ?? (Number(session.cost_usd) || !tokensOf(session) ? "usd" : "tokens");
  const totals = runningTotal(session, unit);
  const limit = Number(cap?.limit);
  // A cap far above the spend would flatten the curve.
  const capInSight = cap && (limit <= totals.at(-1) * 5 || !totals.at(-1));
  const top = Math.max(totals.at(-1), capInSight ? limit : 0) * 1.1 || 1;
  const [left, right, roof, floor] = [62, width - 14, 26, 170];
  const pitch = (right - left) / Math.max(steps.length, 1);
  const x = (place) => left + pitch * place;
  const y = (value) => floor - ((floor - roof) * value) / top;
  const across = (value, classes) => shape("line", { class: classes, x1: left, x2: right, y1: y(value), y2: y(value) });

  const title = `Cumulative ${{ usd: "cost", tokens: "tokens", calls: "model calls" }[unit]}`;
  const svg = shape("svg", { viewBox: `0 0 ${width} 188`, role: "img", "aria-label": title });
  for (let line = 0, step = gridStep(top, unit); line * step <= top; line++) {
    const value = line * step;
    const label = unit === "usd" ? dollars(value) : compact(value);
    svg.append(across(value, "grid"), shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, label));
  }
  const points = totals.map((value, place) => `${x(place)},${y(value)}`).join(" ");
  svg.append(
    shape("polygon", { class: "area", points: `${left},${floor} ${points} ${x(steps.length)},${floor}` }),
    shape("polyline", { class: "curve", points }),
  );
  if (capInSight) {
    const label = shape("text", { x: left + 6, y: y(limit) - 6 }, `${cap.budget}: cap ${amount(limit, unit)}`);
    svg.append(shape("g", { class: "cap" }, across(limit, ""), label));
  }
  steps.forEach((step, place) => {
    const gap = Math.min(2, pitch / 4);
    const box = { x: x(place) + gap / 2, y: floor + 7, width: pitch - gap, height: 9, rx: 2 };
    const tip = shape("title", {}, `${step.name}: ${amount(totals[place + 1], unit)} so far`);
    svg.append(shape("rect", { class: `tick ${step.error ? "failed" : step.kind}`, ...box }, tip));
  });
  // Heads that would cover each other move to the left, and their stems lean.
  const spacing = Math.min(20, (right - left) / marks.length);
  let free = right;
  for (const mark of marks.toReversed()) {
    const head = Math.max(Math.min(x(mark.place), free), 10 + spacing * (mark.number - 1));
    free = head - spacing;
    const pin = shape(
      "g",
      { class: `pin ${tone(mark.kind)}` },
      shape("title", {}, `${KINDS[mark.kind]}: ${mark.reason}`),
      shape("line", { x1: head, y1: 10, x2: x(mark.place), y2: roof }),
      shape("line", { x1: x(mark.place), y1: roof, x2: x(mark.place), y2: floor }),
      shape("circle", { cx: head, cy: 10, r: 9 }),
      shape("text", { x: head, y: 14 }, mark.number),
    );
    pin.addEventListener("click", () => onMark(mark));
    svg.append(pin);
  }
  const key = [["model", "model call"], ["tool", "tool"], ["failed", "error"]].map(([kind, name]) => el("span", `dot ${kind}`, name));
  const note = cap ? `${amount(cap.spent, unit)} of the ${amount(limit, unit)} cap` : "no per-session cap";
  return [el("div", "key", key), el("h3", "", title, el("span", "soft", note)), svg];
}
