// Dead letters, and sending them again.

import { get, path, post } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import {
  badge,
  button,
  card,
  clipped,
  continuation,
  figure,
  filterBox,
  groupLink,
  heading,
  link,
  muted,
  option,
  pager,
  table,
} from '../widgets.js';
import { messageLink, preview } from './messages.js';

/** @import {Letters, Page} from '../types.js' */
/** @import {View} from '../view.js' */

const ROWS = 25;

/** @param {View} view */
export function deadLetters(view) {
  const list = async () => {
    const { q, offset } = view.query;
    /** @type {Page<{group: string, stored: number, waiting: number}>} */
    const { items, total } = await get('/dead-letters', { q, offset });
    return card(null, [
      table(items, q ? 'No such group has dead letters.' : 'No group has dead letters.', [
        ['Group', ({ group }) => link(path`#/dead-letters/${group}`, group)],
        ['Waiting', ({ waiting }) => (waiting ? badge('bad', format.count(waiting)) : muted('0')), 'number'],
        ['Stored', ({ stored }) => figure(stored), 'number'],
      ]),
      pager(view, total),
    ]);
  };
  return [
    heading('Dead letters', 'Messages that a group gave up on.', filterBox(view, 'Filter groups')),
    view.live(list, 10_000),
  ];
}

/**
 * @param {View} view
 * @param {string} group
 * @param {Letters} letters
 * @param {string} [id] Without it, all that wait.
 */
function askRedrive(view, group, { waiting, readsRetries }, id) {
  const [wanted, progress] = [
    id ? 1 : waiting,
    h('p', 'muted', id && waiting > 1 && 'While older letters wait, this one goes on counting as waiting too.'),
  ];
  const caveat = {
    true: 'Its consumers get them through the group’s retry topic.',
    false: 'Its consumers do not read the group’s retry topic, so this cannot be used.',
    null: 'Through its retry topic, which push consumers read, and POP, gRPC and pull consumers do not.',
  }[/** @type {'true' | 'false' | 'null'} */ (String(readsRetries))];
  const content = [
    option([h('strong', '', 'To this group only'), muted(caveat)], {
      type: 'radio',
      name: 'to',
      value: 'group',
      required: true,
      checked: readsRetries === true,
      disabled: readsRetries === false,
    }),
    option([h('strong', '', 'To the original topic'), muted('Every group that subscribes to it gets them again.')], {
      type: 'radio',
      name: 'to',
      value: 'topic',
      required: true,
    }),
    progress,
  ];
  /**
   * @param {FormData} values
   * @param {HTMLDialogElement} dialog
   */
  const act = async (values, dialog) => {
    // Letters that die again meanwhile must not keep it going.
    let [done, isOver] = [0, false];
    while (!isOver && dialog.open) {
      const which = id ? { ids: [id] } : { limit: wanted - done };
      const answer = await post(path`/groups/${group}/dead-letters/redrive`, { to: values.get('to'), ...which });
      done += answer.redriven;
      isOver = done >= wanted || answer.waiting === 0;
      progress.textContent = `${format.count(done)} of ${format.count(wanted)} redriven…`;
    }
    return `${format.some(done, 'dead letter')} redriven`;
  };
  ask(view, { title: `Redrive ${format.some(wanted, 'dead letter')}`, content, verb: 'Redrive', act });
}

/**
 * @param {View} view
 * @param {string} group
 */
function askDismiss(view, group) {
  const content = h(
    'p',
    '',
    'All that wait are marked as dealt with, and none is sent. They stay stored, and can still be redriven one by one.',
  );
  const act = async () =>
    `${format.some((await post(path`/groups/${group}/dead-letters/dismiss`)).dismissed, 'dead letter')} dismissed`;
  ask(view, { title: `Dismiss the dead letters of ${group}`, content, verb: 'Dismiss', isGrave: true, act });
}

/**
 * @param {View} view
 * @param {string} group
 */
export function deadLettersOf(view, group) {
  const list = async () => {
    /** @type {Letters} */
    const letters = await get(path`/groups/${group}/dead-letters`, { before: view.query.before, limit: ROWS });
    const tools = letters.waiting > 0 && [
      button('Dismiss all…', () => askDismiss(view, group), 'small'),
      button('Redrive all…', () => askRedrive(view, group, letters), 'small primary'),
    ];
    return card(
      `${format.count(letters.waiting)} waiting, of ${format.count(letters.stored)} stored`,
      [
        table(letters.items, 'The group has no dead letters.', [
          ['Died', (it) => messageLink(it), 'mono'],
          ['State', (it) => (it.isWaiting ? badge('bad', 'Waiting') : badge('plain', 'Dealt with'))],
          ['From', (it) => clipped(it.originTopic)],
          ['Failures', (it) => figure(it.failures), 'number'],
          ['Keys', (it) => clipped(it.keys.join(' ')), 'mono'],
          ['Body', preview, 'wide'],
          ['', (it) => button('Redrive…', () => askRedrive(view, group, letters, it.id), 'small'), 'number'],
        ]),
        continuation(view, 'before', letters.next),
      ],
      tools,
    );
  };
  return [
    heading(
      ['Dead letters of ', groupLink(group)],
      'Newest first.',
      button('Refresh', () => view.refresh()),
    ),
    view.live(list),
  ];
}
