// Health and load. The broker gives counts, and the rates are their differences, so a chart begins when the tab does.

import { get } from '../api.js';
import { histogram, percentile, timeChart } from '../charts.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import { badge, callout, card, figure, heading, link, meter, muted, stats, table } from '../widgets.js';
import { groupTable } from './groups.js';

/** @import {Child} from '../dom.js' */
/** @import {Cluster, Groups, Overview, Shard} from '../types.js' */
/** @import {View} from '../view.js' */

const SPANS_S = [30, 60, 120, 300];
const LATENCY_SPAN_MS = 60_000;

/** @type {Overview[]} */
let readings = [];

/** @param {Overview} now */
function remember(now) {
  const last = readings.at(-1);
  // The counts begin again with each role.
  const isSameLife =
    last?.role === now.role &&
    last.cores.length === now.cores.length &&
    now.cores.every((core, index) => core.busyUs >= last.cores[index].busyUs) &&
    last.sent.messages <= now.sent.messages;
  const isKept = (/** @type {Overview} */ { timeMs }) =>
    timeMs < now.timeMs && now.timeMs - timeMs <= Math.max(...SPANS_S) * 1000;
  readings = [...(isSameLife ? readings.filter(isKept) : []), now];
}

/**
 * @param {(reading: Overview) => number} count
 * @param {number} index Of the reading that ends the second.
 */
function perSecond(count, index = readings.length - 1) {
  const [before, after] = [readings[index - 1], readings[index]];
  return before ? Math.max(count(after) - count(before), 0) / ((after.timeMs - before.timeMs) / 1000) : 0;
}

/** @param {Overview} now */
function troubles(now) {
  const faults = now.shards.flatMap(({ shard, refusal, isDamaged }) => [
    refusal && callout('bad', `Shard ${shard} refuses sends`, format.capital(refusal)),
    isDamaged &&
      callout('bad', `Shard ${shard} has met damage`, 'The log names the file. Check it with rmq-shard store verify.'),
  ]);
  return [
    faults.filter(Boolean).slice(0, 3),
    now.isLinked === false && callout('bad', 'This follower has no master', 'What it shows may be out of date.'),
    now.alerts > 0 && callout('warn', link('#/alerts', `${format.some(now.alerts, 'alert')} firing`)),
  ];
}

/** @param {Overview} now */
function throughput(now) {
  const ageS = (/** @type {Overview} */ { timeMs }) => (now.timeMs - timeMs) / 1000;
  const series = /** @type {const} */ (['consumed', 'sent']).map((name) => ({
    name,
    points: readings
      .slice(1)
      .map((it, index) => ({ ageS: ageS(it), value: perSecond((of) => of[name].messages, index + 1) })),
  }));
  const spanS = SPANS_S.find((span) => span >= ageS(readings[0])) ?? Math.max(...SPANS_S);
  return card('Messages a second', timeChart(series, spanS), [
    h('span', 'key sent', 'Sent'),
    h('span', 'key consumed', 'Consumed'),
  ]);
}

/**
 * Of the last minute; of all time, until there is something newer.
 * @param {Overview} now
 * @param {'sendLatency' | 'syncLatency'} name
 */
function latencies(now, name) {
  const first = readings.find(({ timeMs }) => now.timeMs - timeMs <= LATENCY_SPAN_MS) ?? now;
  const recent = now[name].map((count, index) => count - first[name][index]);
  const isRecent = recent.some(Boolean);
  return {
    counts: isRecent ? recent : now[name],
    span: isRecent ? `last ${format.duration(now.timeMs - first.timeMs)}` : 'since the start',
  };
}

/**
 * @param {string} title
 * @param {Overview} now
 * @param {'sendLatency' | 'syncLatency'} name
 */
function latencyCard(title, now, name) {
  const [{ counts, span }, bounds] = [latencies(now, name), now.latencyBoundsUs];
  const marks = [0.5, 0.99, 0.999].map((share) =>
    h('span', '', muted(`p${share * 100} `), percentile(bounds, counts, share)),
  );
  return card(title, [histogram(title, bounds, counts), h('p', 'percentiles', marks)], muted(span));
}

/** @param {Overview} now */
function shards(now) {
  const of = (/** @type {Shard} */ { shard }, /** @type {(it: Shard) => number} */ count) =>
    perSecond(({ shards: all }) => (all[shard] ? count(all[shard]) : 0));
  const gauge = (/** @type {number} */ share, /** @type {number} */ limit) =>
    h('span', 'gauge', meter(share, share >= limit ? 'warn' : 'info'), `${Math.round(share * 100)}%`);
  const health = (/** @type {Shard} */ { refusal, isDamaged }) =>
    refusal ? badge('bad', 'Refuses sends') : isDamaged ? badge('bad', 'Damaged') : badge('good', 'Healthy');
  return table(now.shards, '', [
    ['Shard', (it) => [it.shard, muted(` on CPU ${now.cores[it.core].cpu}`)]],
    ['State', health],
    ['Core load', (it) => gauge(Math.min(perSecond(({ cores }) => cores[it.core].busyUs) / 1e6, 1), 0.9)],
    [
      'Disk',
      ({ disk }) => (disk ? gauge(disk.usedBytes / (disk.usedBytes + disk.freeBytes || 1), 0.85) : muted('In memory')),
    ],
    [
      'Appends/s',
      (it) =>
        figure(
          of(it, ({ appended }) => appended),
          format.rate,
        ),
      'number',
    ],
    [
      'Written/s',
      (it) =>
        figure(
          of(it, ({ bytesWritten }) => bytesWritten),
          format.bytes,
        ),
      'number',
    ],
    [
      'Disk reads/s',
      (it) =>
        figure(
          of(it, ({ readFromDisk }) => readFromDisk),
          format.rate,
        ),
      'number',
    ],
    ['Queues', (it) => figure(it.queues), 'number'],
    [
      'Oldest message',
      ({ oldestStoredMs: ms }) => (ms ? format.duration(Math.max(now.timeMs - ms, 0)) : muted('–')),
      'number',
    ],
  ]);
}

async function load() {
  /** @type {Overview} */
  const now = await get('/overview');
  remember(now);
  const flow = (/** @type {'sent' | 'consumed'} */ name) =>
    /** @type {[string, Child, Child]} */ ([
      format.capital(name),
      [readings.length > 1 ? format.rate(perSecond((it) => it[name].messages)) : '–', h('small', '', ' /s')],
      `${format.bytes(perSecond((it) => it[name].bytes))}/s · ${format.short(now[name].messages)} in all`,
    ]);
  const sends = latencies(now, 'sendLatency');
  const inSync = now.followers.filter(({ isInSync }) => isInSync).length;
  return [
    h('div', 'stack', troubles(now)),
    stats([
      flow('sent'),
      flow('consumed'),
      ['Send latency, p99', percentile(now.latencyBoundsUs, sends.counts, 0.99), sends.span],
      ['Topics', link('#/topics', format.count(now.topics)), 'system ones included'],
      [
        'Role',
        format.capital(now.role),
        now.role === 'master' &&
          `${format.some(now.followers.length, 'follower')}${now.followers.length ? `, ${inSync} in sync` : ''}`,
      ],
    ]),
    h(
      'div',
      'charts',
      throughput(now),
      latencyCard('Send latency', now, 'sendLatency'),
      latencyCard('Disk sync latency', now, 'syncLatency'),
    ),
    card('Shards', shards(now)),
    now.followers.length > 0 &&
      card(
        'Followers',
        table(now.followers, '', [
          ['Id', (it) => it.id],
          ['Address', (it) => it.address, 'mono'],
          ['State', (it) => (it.isInSync ? badge('good', 'In sync') : badge('warn', 'Not in the in-sync set'))],
          ['Behind by', (it) => figure(it.lagBytes, format.bytes), 'number'],
        ]),
      ),
  ];
}

async function attention() {
  /** @type {Groups} */
  const { items, troubled } = await get('/groups', { limit: 5 });
  return card(
    'Groups to look at first',
    groupTable(items),
    link('#/groups', troubled ? `${format.count(troubled)} in trouble` : 'All groups'),
  );
}

async function cluster() {
  /** @type {Cluster} */
  const { brokers, nameServers } = await get('/cluster');
  const led = new Set(brokers.filter(({ isMaster }) => isMaster).map(({ name }) => name));
  const servers = nameServers.map(({ address, fault }) =>
    badge(fault ? 'bad' : 'good', fault ? `${address}: ${fault}` : address),
  );
  return card(
    'Cluster',
    table(brokers, 'No name server lists a broker.', [
      ['Broker', (it) => [it.name, it.isThis && muted(' (this one)')]],
      [
        'Role',
        (it) =>
          it.isMaster
            ? badge('good', 'Master')
            : badge(
                led.has(it.name) ? 'plain' : 'bad',
                `Follower ${it.id}${led.has(it.name) ? '' : ', with no master'}`,
              ),
      ],
      ['Address', (it) => it.address, 'mono'],
      ['Cluster', (it) => it.cluster],
    ]),
    servers.length ? [muted('Name servers'), servers] : muted('Its own name server'),
  );
}

/** @param {View} view */
export const overview = (view) => [
  heading('Overview', `${view.session.broker}, live`),
  view.live(load, 1000),
  view.live(attention, 5000),
  view.live(cluster, 15_000),
];
