// Spend over the period, as a bar for each hour or day. A bar leads to the sessions that were active in it.
function trendChart({ by: [unit], rows, since, until }, width) {
  const length = unit === "hour" ? 3600e3 : 86400e3;
  const label = unit === "hour" ? minute : utcDay;
  const first = Math.floor(Date.parse(since) / length) * length;
  const bars = Math.ceil((Date.parse(until) - first) / length);
  const top = Math.max(...rows.map((row) => Number(row.cost_usd))) * 1.08 || 1;
  const [left, right, roof, floor] = [58, width, 6, 140];
  const pitch = (right - left) / bars;
  const y = (usd) => floor - ((floor - roof) * usd) / top;

  const svg = shape("svg", { viewBox: `0 0 ${width} 162`, role: "group", "aria-label": `Spend by ${unit}` });
  svg.append(...gridLines(top, "usd", left, right, y));
  const every = Math.ceil(64 / pitch);
  for (let place = 0; left + pitch * (place + 0.5) < right - 20; place += every) {
    const at = { x: left + pitch * (place + 0.5), y: floor + 17, "text-anchor": "middle" };
    svg.append(shape("text", at, label(first + place * length)));
  }
  for (const row of rows) {
    const start = Date.parse(row[unit]);
    const thick = Math.max(1, Math.min(pitch * 0.72, 48));
    const height = Math.max(1.5, floor - y(row.cost_usd));
    const box = {
      x: left + pitch * ((start - first) / length + 0.5) - thick / 2,
      y: floor - height,
      width: thick,
      height,
      rx: 2,
    };
    const tip = `${unit === "hour" ? dayAndTime(start) : `${utcDay(start)} (UTC)`}: ${costOf(row)}`;
    const href = toSessions({ since: new Date(start).toISOString(), until: new Date(start + length).toISOString() });
    svg.append(
      shape(
        "a",
        { href, tabindex: -1, "aria-label": tip },
        shape("rect", { class: "bar", ...box }, shape("title", {}, tip)),
      ),
    );
  }
  return svg;
}

feed({
  parts: ["trend"],
  after: spenders,
  question: () => overviewOf(period()),
  ask: ([since], signal) => source.trend(since, signal),
  draw: (report) =>
    put(
      "trend",
      report.rows.length ? trendChart(report, byId("trend").clientWidth) : notice("Nothing was spent in this period."),
    ),
});
