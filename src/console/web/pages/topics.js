// The list of topics, and one topic.

import { get, path, queryText } from '../api.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import {
  badge,
  card,
  chooser,
  facts,
  figure,
  filterBox,
  heading,
  link,
  moment,
  muted,
  pager,
  sorter,
  stats,
  table,
  topicLink,
} from '../widgets.js';

/** @import {Logical, Page, Topic, TopicDetail} from '../types.js' */
/** @import {View} from '../view.js' */

/** @param {Topic} it */
const traits = (it) => [
  it.kind !== 'own' && badge('plain', format.capital(it.kind.replace('-', ' '))),
  it.messageType && badge('info', it.messageType),
  it.logicalQueues !== null && badge('info', 'Static'),
  it.keepsBatches && badge('info', 'Batch queues'),
  it.isCompacted && badge('info', 'Compacted'),
  it.isSensitive && badge('warn', 'Sensitive'),
  !it.isWritable && badge('plain', 'Not writable'),
  !it.isReadable && badge('plain', 'Not readable'),
];

/** @param {Topic} it */
const queues = (it) =>
  it.readQueues === it.writeQueues ? format.count(it.readQueues) : `${it.readQueues} read, ${it.writeQueues} write`;

/** @param {Topic} it */
const retention = (it) =>
  it.retentionMs === null ? muted(it.isCompacted ? 'Until replaced' : 'Default') : format.duration(it.retentionMs);

/** @param {View} view */
export function topics(view) {
  const list = async () => {
    const { q, show, offset, sort = 'rate' } = view.query;
    /** @type {Page<Topic>} */
    const { items, total } = await get('/topics', { q, show, offset, sort });
    const by = sorter(view, sort);
    return card(null, [
      table(
        items,
        q ? 'No topic has that in its name.' : 'No topics yet. The first send makes one, or rmq-shard topic create.',
        [
          [by('Topic', 'name'), (it) => [topicLink(it.name), traits(it)]],
          ['Queues', queues, 'number'],
          ['Messages', (it) => figure(it.stored), 'number'],
          [by('Sends/s', 'rate'), (it) => figure(it.sendsPerSecond, format.rate), 'number'],
          ['Bytes/s', (it) => figure(it.bytesPerSecond, format.bytes), 'number'],
          ['Kept for', retention, 'number'],
        ],
      ),
      pager(view, total),
    ]);
  };
  const show = chooser(view, 'show', 'Kinds of topic', [
    ['', 'Your topics'],
    ['all', 'All topics'],
  ]);
  return [
    heading('Topics', 'Rates are of the last ten seconds.', filterBox(view, 'Filter topics'), show),
    view.live(list, 5000),
  ];
}

/**
 * @param {number} total
 * @param {TopicDetail['items']} items
 */
function logicalQueues(total, items) {
  const rows = items.flatMap(({ queue, logical }) => (logical ? [{ queue, ...logical }] : []));
  const stretch = (/** @type {Logical['history'][0]} */ { broker, queue, start }) =>
    `${broker} queue ${queue} from ${start === null ? 'an offset to be decided' : format.count(start)}`;
  const state = (/** @type {Logical} */ { isLed, history }) => {
    if (!isLed) return badge('plain', 'Moved on');
    return history.at(-1)?.start === null ? badge('warn', 'Moving here') : badge('good', 'Takes sends');
  };
  const shown = table(rows, 'None is on this broker.', [
    ['Logical queue', ({ id }) => `Logical queue ${id}`],
    ['Here', ({ queue }) => `Queue ${queue}`],
    ['State', state],
    ['History', ({ history }) => history.map((item) => h('div', '', stretch(item)))],
  ]);
  return card('Logical queues', shown, muted(`${format.count(total)} on all brokers`));
}

/**
 * @param {View} view
 * @param {string} name
 */
export function topic(view, name) {
  const browse = (/** @type {number | null} */ queue) => `#/messages${queryText({ topic: name, queue })}`;
  const detail = async () => {
    /** @type {TopicDetail} */
    const {
      topic: it,
      attributes,
      readers,
      items,
      total,
    } = await get(path`/topics/${name}`, { offset: view.query.offset });
    return [
      stats([
        ['Messages', format.count(it.stored), it.isCompacted ? 'with those that compaction has removed' : 'stored now'],
        ['Sent', [format.rate(it.sendsPerSecond), h('small', '', ' /s')], `${format.bytes(it.bytesPerSecond)}/s`],
        ['Queues', queues(it), traits(it)],
        ['Kept for', retention(it)],
      ]),
      readers &&
        card(
          'Read by',
          table(readers, 'No group has an offset in this topic.', [
            ['Group', (reader) => link(path`#/groups/${reader.group}/${name}`, reader.group)],
            ['Consumers', (reader) => figure(reader.consumers), 'number'],
            ['Lag', (reader) => figure(reader.lag), 'number'],
            ['Oldest waits', (reader) => figure(reader.lagMs, format.duration), 'number'],
          ]),
        ),
      it.logicalQueues !== null && logicalQueues(it.logicalQueues, items),
      card('Queues', [
        table(items, 'It has no queues.', [
          ['Queue', ({ queue }) => link(browse(queue), `Queue ${queue}`)],
          ['Shard', ({ shard }) => shard, 'number'],
          ['Messages', ({ first, end }) => figure(end - first), 'number'],
          ['First offset', ({ first }) => figure(first), 'number'],
          ['Next offset', ({ end }) => figure(end), 'number'],
          ['Oldest', ({ firstStoredMs }) => moment(firstStoredMs), 'number'],
          ['Newest', ({ lastStoredMs }) => moment(lastStoredMs), 'number'],
        ]),
        pager(view, total),
      ]),
      Object.keys(attributes).length > 0 && card('Attributes', facts(Object.entries(attributes))),
    ];
  };
  return [
    heading(name, 'Topic', h('a', { class: 'button primary', href: browse(null) }, 'Browse messages')),
    view.live(detail, 5000),
  ];
}
