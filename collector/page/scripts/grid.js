// A chart's horizontal lines at round values, with their labels.
const MOST_LINES = 5.5;

function gridLines(top, unit, left, right, y) {
  const power = 10 ** Math.floor(Math.log10(top / MOST_LINES));
  const round = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= top / MOST_LINES);
  const step = unit === "usd" ? round : Math.max(1, round);
  const label = (value) => (unit !== "usd" ? compact(value) : step < 1 ? dollars(value) : `$${compact(value)}`);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, line) => line * step).flatMap((value) => [
    shape("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ]);
}
