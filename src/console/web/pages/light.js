// Light queues: how many there are, and one of them by its name.

import { get, path } from '../api.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import { card, field, heading, muted, stats, table, topicLink } from '../widgets.js';
import { messageLink, preview, tag } from './messages.js';

/** @import {Message} from '../types.js' */
/** @import {View} from '../view.js' */

const PREFIX = '%LMQ%';
const ROWS = 25;

async function counts() {
  /** @type {{total: number, byShard: number[]}} */
  const { total, byShard } = await get('/light-queues');
  return [
    stats([
      ['Light queues', format.count(total), 'With messages, or a waiting consumer'],
      ['On the fullest shard', format.count(Math.max(...byShard))],
    ]),
    card(null, h('p', 'empty', 'The broker keeps no list of their names. Give one to see its messages.')),
  ];
}

/**
 * @param {string} name
 * @param {string | undefined} from
 */
async function messagesIn(name, from) {
  /** @type {{first: number, end: number, hidden: number, items: {offset: number, message: Message}[]}} */
  const { first, end, items, hidden } = await get(path`/light-queues/${name}`, { from, limit: ROWS });
  return [
    stats([
      ['First offset', format.count(first)],
      ['End', format.count(end)],
    ]),
    card(
      null,
      table(items, hidden ? 'None that you may read.' : 'No messages.', [
        ['Offset', (it) => format.count(it.offset), 'number'],
        ['Stored', (it) => messageLink(it.message), 'mono'],
        ['Topic', (it) => topicLink(it.message.topic)],
        ['Tag', (it) => tag(it.message)],
        ['Body', (it) => preview(it.message), 'wide'],
      ]),
    ),
    hidden > 0 && muted(`${format.count(hidden)} more on this page are in topics that you may not read.`),
  ];
}

/** @param {View} view */
function results(view) {
  const { name, from } = view.query;
  return name ? messagesIn(name.startsWith(PREFIX) ? name : PREFIX + name, from) : counts();
}

/** @param {View} view */
export function lightQueues(view) {
  const { name, from } = view.query;
  const form = h(
    'form',
    'card search',
    field('Name', { name: 'name', value: name, placeholder: `${PREFIX}…` }),
    field('From offset', { name: 'from', value: from, type: 'number', min: 0, placeholder: 'The last ones' }),
    h('button', 'primary', 'Show'),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    view.set(Object.fromEntries([...new FormData(form)].map(([key, value]) => [key, String(value).trim()])));
  };
  const subtitle = 'A message is stored in its topic, and listed in each queue that it names.';
  return [heading('Light queues', subtitle), form, view.live(() => results(view))];
}
