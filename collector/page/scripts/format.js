// Amounts and times, as people read them.
const count = new Intl.NumberFormat("en-US").format;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const cents = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;
const rounded = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 }).format;
const percent = (share) => (share > 0 && share < 0.01 ? "<1%" : `${count(Math.floor(100 * share + 1e-9))}%`);

// Under ten cents, three digits are kept, so that a cheap call never looks free.
function dollars(amount) {
  const usd = Number(amount);
  const small = `$${rounded(usd)}`;
  return usd >= 0.1 || small.length <= 5 ? cents(usd) : small;
}

const amount = (value, unit) => (unit === "usd" ? dollars(value) : counted(Number(value), unit.slice(0, -1)));
const tokensOf = (record) => record.input_tokens + record.output_tokens;
// A call can be in both counts, so their sum would be too high.
const unknownCalls = (record) => Math.max(record.unpriced_calls, record.unmetered_calls);
const costOf = (record) => dollars(record.cost_usd) + (unknownCalls(record) ? "+" : "");

function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120e3) return `${Number((ms / 1e3).toFixed(1))} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 172800e3 ? `${Math.round(ms / 3600e3)} h` : `${count(Math.round(ms / 86400e3))} days`;
}

function timeFormat(options) {
  const { format } = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (time) => format(new Date(time));
}
const moment = timeFormat({ dateStyle: "medium", timeStyle: "long" });
const dayAndTime = timeFormat({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const clock = timeFormat({ timeStyle: "medium" });
const minute = timeFormat({ timeStyle: "short" });
const utcDay = timeFormat({ month: "short", day: "numeric", timeZone: "UTC" });
