// MQTT: who is connected, the sessions that are stored, and the retained messages.

import { get, post } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import {
  PAGE_ROWS,
  badge,
  button,
  callout,
  card,
  chooser,
  clipped,
  figure,
  filterBox,
  heading,
  moment,
  muted,
  stats,
  table,
} from '../widgets.js';

/** @import {View} from '../view.js' */
/**
 * @typedef {{client: string, user: string, inFlight: number, subscriptionCount: number,
 *   subscriptions: {filter: string, qos: number}[]}} Subscriber
 * @typedef {Subscriber & {address: string, protocol: string, connectedMs: number}} Client
 * @typedef {Subscriber & {leftMs: number | null, endsMs: number | null, willTopic: string | null}} Stored
 * @typedef {{topic: string, qos: number, client: string, storedMs: number, bytes: number, preview: string}} Retained
 */

const PERIOD_MS = 3000;

/** @param {Subscriber} it */
function subscriptions(it) {
  const more = it.subscriptionCount - it.subscriptions.length;
  const shown = it.subscriptions.map(({ filter, qos }) => `${filter} (${qos})`);
  return clipped([...shown, ...(more > 0 ? [`and ${format.count(more)} more`] : [])].join(', '));
}

/**
 * @param {View} view
 * @param {Subscriber} it
 */
const ender = (view, { client }) =>
  button('End', () =>
    ask(view, {
      title: 'End this session?',
      content: h('p', '', clipped(client), ' is disconnected, its will is sent, and what waits for it is dropped.'),
      verb: 'End session',
      isGrave: true,
      act: () => post('/mqtt/sessions/end', { client }).then(() => 'The session has ended.'),
    }),
  );

/**
 * @param {View} view
 * @param {Client[]} items
 */
const clients = (view, items) =>
  table(items, 'No such client is connected.', [
    ['Client', (it) => clipped(it.client), 'mono'],
    ['User', (it) => clipped(it.user)],
    ['Address', (it) => it.address, 'mono'],
    ['MQTT', (it) => it.protocol],
    ['Connected', (it) => moment(it.connectedMs)],
    ['In flight', (it) => figure(it.inFlight), 'number'],
    ['Subscriptions (QoS)', subscriptions, 'wide'],
    ['', (it) => ender(view, it)],
  ]);

/**
 * @param {View} view
 * @param {Stored[]} items
 */
const sessions = (view, items) =>
  table(items, 'No such session is stored.', [
    ['Client', (it) => clipped(it.client), 'mono'],
    ['User', (it) => clipped(it.user)],
    ['Left', (it) => (it.leftMs === null ? badge('good', 'connected') : moment(it.leftMs))],
    ['Ends', (it) => moment(it.endsMs)],
    ['Will', (it) => clipped(it.willTopic), 'mono'],
    ['In flight', (it) => figure(it.inFlight), 'number'],
    ['Subscriptions (QoS)', subscriptions, 'wide'],
    ['', (it) => ender(view, it)],
  ]);

/** @param {Retained[]} items */
const retained = (items) =>
  table(items, 'No such message is retained.', [
    ['Topic', (it) => clipped(it.topic), 'mono'],
    ['From', (it) => clipped(it.client), 'mono'],
    ['Stored', (it) => moment(it.storedMs)],
    ['QoS', (it) => String(it.qos), 'number'],
    ['Size', (it) => format.bytes(it.bytes), 'number'],
    ['Body', (it) => clipped(it.preview), 'wide'],
  ]);

/** @param {View} view */
export function mqtt(view) {
  const summary = async () => {
    const it = await get('/mqtt');
    return [
      it.ports.length === 0 && callout('info', 'MQTT is off.', 'Start the broker with enableMqtt=true.'),
      stats([
        ['Connected', format.count(it.clients)],
        ['Stored sessions', format.count(it.sessions)],
        ['Retained', format.count(it.retained), format.bytes(it.retainedBytes)],
        ['Messages in', format.short(it.received), `${format.short(it.delivered)} out`],
      ]),
    ];
  };
  const list = async () => {
    const show = ['sessions', 'retained'].includes(view.query.show) ? view.query.show : 'clients';
    const { items, hasMore, hidden } = await get(`/mqtt/${show}`, { prefix: view.query.prefix, limit: PAGE_ROWS });
    return [
      card(null, show === 'retained' ? retained(items) : (show === 'sessions' ? sessions : clients)(view, items)),
      hidden > 0 && muted(`${format.count(hidden)} more are in topics that you may not read.`),
      hasMore && muted('There are more. Type the beginning of a client id or a topic to find them.'),
    ];
  };
  const tools = [
    filterBox(view, 'Begins with', 'prefix'),
    chooser(view, 'show', 'What to list', [
      ['clients', 'Connected clients'],
      ['sessions', 'Stored sessions'],
      ['retained', 'Retained messages'],
    ]),
  ];
  return [
    heading('MQTT', 'Devices, their sessions, and retained messages.', tools),
    view.live(summary, PERIOD_MS),
    view.live(list),
  ];
}
