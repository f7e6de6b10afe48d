// Numbers and times, for people.

const WHOLE = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const SHORT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const short = (value) => SHORT.format(value);

/** @param {number} value */
export const rate = (value) => (value < 10 ? String(Math.round(value * 10) / 10) : count(value));

/**
 * @param {number} value
 * @param {string} noun
 */
export const some = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

/** @param {number} value */
export function bytes(value) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${step ? ROUGH.format(value / 1024 ** step) : count(value)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][step]}`;
}

/** @param {number} us */
export function micros(us) {
  if (us < 1000) return `${ROUGH.format(us)} µs`;
  return us < 1e6 ? `${ROUGH.format(us / 1e3)} ms` : `${ROUGH.format(us / 1e6)} s`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  if (days) return hours ? `${days} d ${hours} h` : `${days} d`;
  if (hours) return minutes ? `${hours} h ${minutes} min` : `${hours} h`;
  if (minutes) return seconds % 60 ? `${minutes} min ${seconds % 60} s` : `${minutes} min`;
  return seconds ? `${seconds} s` : `${count(ms)} ms`;
}

/**
 * In the browser's time zone. A client can claim any time at all.
 * @param {number} ms
 */
export function time(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return Number.isNaN(local.getTime()) ? `${ms} ms` : local.toISOString().slice(0, -1).replace('T', ' ');
}

/** @param {number} ms */
export function relative(ms) {
  const gap = Date.now() - ms;
  if (Math.abs(gap) < 1000) return 'now';
  return gap > 0 ? `${duration(gap)} ago` : `in ${duration(-gap)}`;
}

/** @param {string} text An error's cause, or a name with dashes. */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
