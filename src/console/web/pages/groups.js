// The list of groups; one group and why it is behind; and its place in one topic.

import { get, path, queryText } from '../api.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import {
  badge,
  button,
  callout,
  card,
  clipped,
  figure,
  filterBox,
  groupLink,
  heading,
  link,
  meter,
  moment,
  muted,
  pager,
  sorter,
  stats,
  table,
  topicLink,
} from '../widgets.js';
import { askReset } from './reset.js';

/** @import {Child} from '../dom.js' */
/** @import {Finding, Group, GroupDetail, Groups, Lite, Offsets} from '../types.js' */
/** @import {View} from '../view.js' */
/** @import {Tone} from '../widgets.js' */

/** @type {Record<string, [Tone, string]>} */
const FINDINGS = {
  disabled: ['warn', 'Disabled'],
  'no-consumers': ['bad', 'No consumers'],
  'clashing-ids': ['warn', 'Clashing client ids'],
  'conflicting-subscriptions': ['warn', 'Conflicting subscriptions'],
  'bad-filter': ['bad', 'Bad filter'],
  'stuck-queue': ['bad', 'Stuck queue'],
  unsubscribed: ['warn', 'Unread topic'],
};

/** Clients commit their offsets every 5 s, so one that keeps up can seem this far behind. */
const KEEPING_UP_MS = 10_000;

/** @param {Group} it */
function verdict(it) {
  if (it.findings.length > 0) return it.findings.map((kind) => badge(...FINDINGS[kind]));
  if (it.consumers === 0) return badge('plain', 'Idle');
  return it.lagMs > KEEPING_UP_MS ? badge('info', 'Behind') : badge('good', 'Keeping up');
}

/**
 * @param {Group[]} items
 * @param {(title: string, sort: string) => Child} by
 */
export const groupTable = (
  items,
  by = (title) => title,
  empty = 'No groups yet. One is made when its first consumer connects.',
) =>
  table(items, empty, [
    [by('Group', 'name'), (it) => groupLink(it.name)],
    [by('Diagnosis', 'trouble'), verdict],
    ['Consumers', (it) => figure(it.consumers), 'number'],
    ['Consumed/s', (it) => figure(it.consumedPerSecond, format.rate), 'number'],
    [by('Lag', 'lag'), (it) => figure(it.lag), 'number'],
    [by('Oldest waits', 'time'), (it) => figure(it.lagMs, format.duration), 'number'],
  ]);

/** @param {View} view */
export function groups(view) {
  const list = async () => {
    const { q, offset, sort = 'trouble' } = view.query;
    /** @type {Groups} */
    const { items, total, troubled, lag } = await get('/groups', { q, offset, sort });
    return [
      stats([
        ['Groups', format.count(total)],
        ['In trouble', format.count(troubled)],
        ['Messages waiting', format.count(lag)],
      ]),
      card(null, [
        groupTable(items, sorter(view, sort), q ? 'No group has that in its name.' : undefined),
        pager(view, total),
      ]),
    ];
  };
  return [
    heading('Groups', 'Who is behind, by how much, and why.', filterBox(view, 'Filter groups')),
    view.live(list, 5000),
  ];
}

/**
 * @param {string} topic
 * @param {number | null} queue
 * @param {number | null} offset
 */
const head = (topic, queue, offset) => `#/messages${queryText({ topic, queue, at: offset })}`;

/** @param {Finding} finding */
const explain = ({ kind, text, topic, queue, offset }) =>
  callout(
    ...FINDINGS[kind],
    text,
    topic && offset !== null && [' ', link(head(topic, queue, offset), 'See that message')],
  );

/** @param {Group} it */
function allClear(it) {
  if (it.consumers === 0) return callout('plain', 'Idle', 'No consumer is connected, and nothing waits.');
  if (it.lagMs <= KEEPING_UP_MS)
    return callout('good', 'Keeping up', 'Its consumers are connected, and agree on what they subscribe to.');
  return callout(
    'info',
    'Behind',
    'Its consumers are connected and agree. If a queue goes on standing still, it will be named here; if not, they are working through a backlog.',
  );
}

/** @param {Lite} lite */
const liteTopics = ({ parent, model, problem, lag, topicCount, topics, clientCount, clients }) => [
  problem && callout('warn', 'No lite topics', problem),
  stats([
    ['Parent topic', topicLink(parent), model],
    ['Lite topics', format.count(topicCount), 'subscribed to'],
    ['Lag in them', format.count(lag), 'messages'],
    ['Subscribers', format.count(clientCount)],
  ]),
  card('Lite topics', [
    table(topics, 'No client subscribes to one.', [
      ['Lite topic', ({ liteTopic }) => clipped(liteTopic), 'mono'],
      ['Subscribers', ({ subscribers }) => figure(subscribers), 'number'],
      ['Lag', it => figure(it.lag), 'number'],
      ['In flight', ({ inFlight }) => figure(inFlight), 'number'],
      ['Oldest stored', ({ oldestMs }) => moment(oldestMs), 'number'],
    ]),
    topics.length < topicCount && muted(`The ${topics.length} that are furthest behind`),
  ]),
  card('Subscribers', [
    table(clients, 'There is none.', [
      ['Client id', ({ clientId }) => clipped(clientId), 'mono'],
      ['Lite topics', it => figure(it.liteTopics), 'number'],
    ]),
    clients.length < clientCount && muted(`The ${clients.length} with the most lite topics`),
  ]),
];

/**
 * @param {View} view
 * @param {string} name
 */
export function group(view, name) {
  const detail = async () => {
    /** @type {GroupDetail} */
    const answer = await get(path`/groups/${name}`, { offset: view.query.offset });
    const { group: it, findings, consumers } = answer;
    const isShared = (/** @type {string} */ id) => consumers.filter(({ clientId }) => clientId === id).length > 1;
    return [
      h('div', 'stack', findings.length > 0 ? findings.map(explain) : !answer.lite && allClear(it)),
      answer.lite && liteTopics(answer.lite),
      stats([
        ['Lag', format.count(it.lag), answer.isBroadcasting ? 'each consumer keeps its own offsets' : 'messages'],
        ['Oldest waits', it.lagMs ? format.duration(it.lagMs) : '–'],
        ['Consumed', [format.rate(it.consumedPerSecond), h('small', '', ' /s')]],
        [
          'Dead letters',
          link(path`#/dead-letters/${name}`, format.count(answer.deadLetters)),
          `after ${answer.retriesMax} retries, by default`,
        ],
      ]),
      card('Topics', [
        table(answer.items, 'It has no subscription and no offset.', [
          [
            'Topic',
            ({ topic, exists }) =>
              exists
                ? link(path`#/groups/${name}/${topic}`, topic)
                : [clipped(topic), badge('warn', 'Not on this broker')],
          ],
          ['Filter', ({ filter }) => clipped(filter), 'mono'],
          ['Lag', ({ lag }) => figure(lag), 'number'],
          ['In flight', ({ inFlight }) => figure(inFlight), 'number'],
          ['Oldest waits', ({ lagMs }) => figure(lagMs, format.duration), 'number'],
          [
            '',
            ({ topic, exists }) =>
              exists && !answer.isBroadcasting && button('Reset…', () => askReset(view, name, topic), 'small'),
            'number',
          ],
        ]),
        pager(view, answer.total),
      ]),
      card(
        'Consumers',
        table(consumers, 'None is connected to this broker.', [
          ['Client id', ({ clientId }) => [clipped(clientId), isShared(clientId) && badge('warn', 'Shared')], 'mono'],
          ['Address', ({ address }) => address, 'mono'],
          ['Language', ({ language }) => language],
          ['Last heartbeat', ({ heardMs }) => moment(heardMs), 'number'],
        ]),
        consumers.length < it.consumers && muted(`${consumers.length} of ${format.count(it.consumers)}`),
      ),
    ];
  };
  return [heading(name, 'Consumer group'), view.live(detail, 3000)];
}

/**
 * @param {View} view
 * @param {string} name
 * @param {string} topic
 */
export function groupInTopic(view, name, topic) {
  const queues = async () => {
    /** @type {Offsets} */
    const { items, total } = await get(path`/groups/${name}/topics/${topic}`, { offset: view.query.offset });
    return card(null, [
      table(items, 'The topic has no queues.', [
        ['Queue', ({ queue }) => `Queue ${queue}`],
        [
          'Progress',
          ({ first, end, offset }) =>
            meter(end > first ? (offset - first) / (end - first) : 1, offset < end ? 'info' : 'good'),
        ],
        [
          'Offset',
          ({ queue, offset, lag }) => (lag ? link(head(topic, queue, offset), format.count(offset)) : figure(offset)),
          'number',
        ],
        ['End', ({ end }) => figure(end), 'number'],
        ['Lag', ({ lag }) => figure(lag), 'number'],
        ['In flight', ({ inFlight }) => figure(inFlight), 'number'],
        ['Oldest waits', ({ lagMs }) => figure(lagMs, format.duration), 'number'],
        ['Locked by', ({ lockedBy }) => clipped(lockedBy), 'mono'],
      ]),
      pager(view, total),
    ]);
  };
  const reset = button('Reset offsets…', () => askReset(view, name, topic), 'primary');
  return [
    heading([groupLink(name), muted(' in '), topicLink(topic)], 'The group’s place in each queue', reset),
    view.live(queues, 3000),
  ];
}
