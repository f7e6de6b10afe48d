// Finding messages: by offset id, by key or unique id, by offset, or by time.

import { Refusal, get, path } from '../api.js';
import { h, patch } from '../dom.js';
import * as format from '../format.js';
import { badge, card, clipped, continuation, field, heading, link, muted, table } from '../widgets.js';

/** @import {Message, Page, Run, Topic} from '../types.js' */
/** @import {View} from '../view.js' */

const OFFSET_ID = /^([\da-f]{32}|[\da-f]{56})$/i;
const ROWS = 25;

/**
 * @param {Message} it
 * @param {string} text
 */
export const messageLink = (it, text = format.time(it.storedMs)) => link(path`#/messages/${it.id}`, text);

/** @param {Message} it */
export const preview = (it) =>
  it.preview === null ? muted(`${format.bytes(it.bodyBytes)}, not shown as text`) : clipped(it.preview);

/** @param {Message} it */
export const tag = (it) => (it.tag ? badge('plain', clipped(it.tag)) : muted('–'));

/**
 * Offers the names of topics as they are typed, to a user who may list them.
 * @param {HTMLFormElement} form
 */
function suggestTopics(form) {
  const [box, names] = [form.querySelector('input'), form.appendChild(h('datalist', { id: 'topics' }))];
  if (!box) return;
  const suggest = async () => {
    try {
      /** @type {Page<Topic>} */
      const { items } = await get('/topics', { q: box.value, show: box.value ? 'all' : 'own', limit: 20 });
      patch(
        names,
        items.map(({ name }) => h('option', { value: name })),
      );
    } catch {
      box.onfocus = box.oninput = null;
    }
  };
  box.onfocus = box.oninput = suggest;
}

/**
 * A unique id looks just like an offset id, so a miss is no error while there is a topic to search.
 * @param {string} key
 * @param {boolean} isLastResort
 * @returns {Promise<Message[]>}
 */
async function byOffsetId(key, isLastResort) {
  try {
    return [(await get(path`/messages/${key}`)).message];
  } catch (error) {
    if (isLastResort || !(error instanceof Refusal)) throw error;
    return [];
  }
}

/** @param {View} view */
async function results(view) {
  const { topic, key, queue, at, until, before } = view.query;
  if (!topic && !OFFSET_ID.test(key ?? '')) {
    return card(
      null,
      h(
        'p',
        'empty',
        'Give a topic to see its newest messages, and a key or an id to find one. An offset id needs no topic.',
      ),
    );
  }
  /** @type {Run<Message>} */
  let found = { items: [], next: null };
  if (topic && queue && at && !key) {
    found.items = [await get(path`/topics/${topic}/queues/${queue}/${at}`)];
  } else if (topic) {
    const end = until ? new Date(until).getTime() + 1000 : null;
    found = await get(path`/topics/${topic}/messages`, {
      key,
      queue: key ? null : queue,
      before: before || end,
      limit: ROWS,
    });
  }
  if (found.items.length === 0 && OFFSET_ID.test(key ?? '')) found.items = await byOffsetId(key, !topic);
  const empty = key
    ? 'No message has that key or id. A timer or an open transaction is not found until it is delivered.'
    : 'No messages.';
  return card(null, [
    table(found.items, empty, [
      ['Stored', (it) => messageLink(it), 'mono'],
      ['Queue', (it) => it.queue, 'number'],
      ['Offset', (it) => (it.offset === null ? muted('waits') : format.count(it.offset)), 'number'],
      ['Tag', tag],
      ['Keys', (it) => clipped(it.keys.join(' ')), 'mono'],
      ['Body', preview, 'wide'],
    ]),
    continuation(view, 'before', found.next),
  ]);
}

/** @param {View} view */
export function messages(view) {
  const { topic, key, queue, at, until } = view.query;
  const form = h(
    'form',
    'card search',
    field('Topic', { name: 'topic', value: topic, list: 'topics' }),
    field('Key, unique id or offset id', { name: 'key', value: key }),
    field('Queue', { name: 'queue', value: queue, type: 'number', min: 0, placeholder: 'All' }),
    field('Offset', { name: 'at', value: at, type: 'number', min: 0, placeholder: 'Any' }),
    field('Stored until', { name: 'until', value: until, type: 'datetime-local', step: 1 }),
    h('button', 'primary', 'Search'),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
    view.set({ ...values, queue: values.queue || (values.at && '0') });
  };
  suggestTopics(form);
  return [heading('Messages', 'Newest first. Looking consumes nothing.'), form, view.live(() => results(view))];
}
