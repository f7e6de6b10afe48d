// Messages that wait: open transactions, and timers.

import { get } from '../api.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import { card, clipped, continuation, figure, heading, moment, muted, table, topicLink } from '../widgets.js';
import { messageLink, preview } from './messages.js';

/** @import {Child} from '../dom.js' */
/** @import {Message, Run} from '../types.js' */
/** @import {View} from '../view.js' */

const ROWS = 25;

/**
 * @param {View} view
 * @param {{route: string, title: string, subtitle: string, empty: string}} words
 * @param {Parameters<typeof table<Message>>[2]} columns
 * @returns {Child}
 */
function waiting(view, { route, title, subtitle, empty }, columns) {
  const list = async () => {
    /** @type {Run<Message> & {hidden: number}} */
    const { items, hidden, next } = await get(route, { topic: view.query.topic, after: view.query.after, limit: ROWS });
    return [
      card(null, [
        table(items, hidden ? 'None that you may read.' : empty, [
          ...columns,
          ['Topic', (it) => topicLink(it.topic)],
          ['Keys', (it) => clipped(it.keys.join(' ')), 'mono'],
          ['Body', preview, 'wide'],
        ]),
        continuation(view, 'after', next),
      ]),
      hidden > 0 && muted(`${format.count(hidden)} more on this page are in topics that you may not read.`),
    ];
  };
  const box = h('input', {
    type: 'search',
    placeholder: 'All topics',
    'aria-label': 'Topic',
    value: view.query.topic,
    spellcheck: 'false',
  });
  const form = h('form', 'tools', box, h('button', '', 'Refresh'));
  form.onsubmit = (event) => {
    event.preventDefault();
    view.set({ topic: box.value.trim() });
  };
  return [heading(title, subtitle, form), view.live(list)];
}

/** @param {View} view */
export const transactions = (view) =>
  waiting(
    view,
    {
      route: '/transactions',
      title: 'Transactions',
      subtitle: 'Half messages that wait for their producer’s verdict.',
      empty: 'No transaction is open.',
    },
    [
      ['Stored', (it) => messageLink(it), 'mono'],
      ['Producer group', (it) => clipped(it.producerGroup)],
      ['Checks', (it) => figure(it.checks ?? 0), 'number'],
      ['Next check', (it) => moment(it.dueMs)],
    ],
  );

/** @param {View} view */
export const timers = (view) =>
  waiting(
    view,
    {
      route: '/timers',
      title: 'Timers',
      subtitle: 'Delayed messages and retries, the next one first.',
      empty: 'No timer waits.',
    },
    [
      ['Due', (it) => messageLink(it, format.time(it.dueMs ?? 0)), 'mono'],
      ['', (it) => moment(it.dueMs)],
    ],
  );
