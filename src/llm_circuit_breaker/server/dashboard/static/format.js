// Figures and times for people. Times are in the browser's zone.

export function usd(amount) {
  const tiny = amount > 0 && amount < 0.01;
  const digits = tiny ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

export const whole = (number) => number.toLocaleString("en-US");

export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;

const DAY = { month: "short", day: "numeric" };

export const clock = (at, timeStyle = "short") => new Date(at * 1000).toLocaleTimeString([], { timeStyle });

export const calendarDay = (isoDate) => new Date(`${isoDate}T12:00`).toLocaleDateString([], DAY);

/** The time alone today, and with its date on other days. */
export function moment(at, now, timeStyle = "short") {
  const date = new Date(at * 1000);
  const today = date.toDateString() === new Date(now * 1000).toDateString();
  return today ? clock(at, timeStyle) : `${date.toLocaleDateString([], DAY)}, ${clock(at)}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(Math.round(seconds), 1)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
