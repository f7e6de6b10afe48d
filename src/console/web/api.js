// Calls of the API. The password is sent once, for a token that lasts as long as the tab.

const TOKEN = 'rmq-shard-token';

/** @typedef {Record<string, string | number | null | undefined>} Query */

export class Refusal extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} cause
   */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/** Hears `ended` when a call finds that the session is over. */
export const sessionEvents = new EventTarget();

/**
 * A template tag that escapes each name in a path.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} names
 */
export const path = (parts, ...names) => String.raw({ raw: parts }, ...names.map(encodeURIComponent));

/** @param {Query} query Empty values are left out. */
export function queryText(query) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value ?? '')]);
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

/**
 * @param {string} method
 * @param {string} route
 * @param {{body?: object, login?: string}} options
 * @returns {Promise<any>}
 */
async function call(method, route, { body, login } = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const proof = login ?? (token && `Bearer ${token}`);
  const headers = { ...(proof && { Authorization: proof }), ...(body && { 'Content-Type': 'application/json' }) };
  let response, text;
  try {
    response = await fetch(`api/v1${route}`, { method, headers, body: body && JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new Refusal(
      0,
      method === 'GET' ? 'the broker does not answer' : 'the broker did not answer; check whether the change was made',
    );
  }
  const answer = response.headers.get('Content-Type') === 'application/json' ? JSON.parse(text) : { error: text };
  if (response.status === 401 && !login) {
    sessionStorage.removeItem(TOKEN);
    sessionEvents.dispatchEvent(new Event('ended'));
  }
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/**
 * @param {string} route
 * @param {Query} query
 */
export const get = (route, query = {}) => call('GET', route + queryText(query));

/**
 * @param {string} route
 * @param {object} body
 */
export const post = (route, body = {}) => call('POST', route, { body });

/**
 * @param {string} name
 * @param {string} password
 */
export async function signIn(name, password) {
  const login = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`)))}`;
  sessionStorage.setItem(TOKEN, (await call('POST', '/session', { body: {}, login })).token);
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export async function signOut() {
  await call('DELETE', '/session').finally(() => sessionStorage.removeItem(TOKEN));
}
