// One message: what it holds, and what has happened to it.

import { get, path } from '../api.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import { badge, button, card, clipped, facts, groupLink, heading, link, muted, table, topicLink } from '../widgets.js';
import { tag } from './messages.js';

/** @import {Child} from '../dom.js' */
/** @import {Body, Happening, Reception, Story} from '../types.js' */
/** @import {View} from '../view.js' */
/** @import {Tone} from '../widgets.js' */

const DUMP_BYTES = 4096;
const INDENT_MAX = 32;

/** @type {Record<string, [Tone, string]>} */
const EVENTS = {
  born: ['plain', 'Made by its producer'],
  stored: ['good', 'Stored'],
  scheduled: ['info', 'Stored as a timer'],
  due: ['plain', 'Will be delivered'],
  fired: ['good', 'Delivered when it was due'],
  prepared: ['info', 'Stored as a half message'],
  check: ['plain', 'Its producer will be asked for a verdict'],
  committed: ['good', 'Its transaction was committed'],
  abandoned: ['bad', 'Set aside, with no verdict'],
  repeated: ['warn', 'Stored again, with the same unique id'],
  retried: ['warn', 'Came again as a retry'],
  dead: ['bad', 'Became a dead letter'],
  redriven: ['info', 'Redriven'],
};

/**
 * @param {Happening} event
 * @param {string} shownId
 */
function happening({ kind, timeMs, id, host, topic, queue, offset, group, failures, checks }, shownId) {
  const [tone, title] = EVENTS[kind];
  const place = topic && [
    group ? ['for ', groupLink(group)] : ['in ', topicLink(topic)],
    queue !== undefined && !group && `, queue ${queue}, offset ${offset}`,
  ];
  return h(
    'li',
    tone,
    h('strong', '', id && id !== shownId ? link(path`#/messages/${id}`, title) : title),
    h(
      'span',
      '',
      host && `at ${host}, by its own clock`,
      place,
      failures ? `, after ${format.some(failures, 'failure')}` : null,
      checks ? `${topic ? ', ' : ''}after ${format.some(checks, 'check')}` : null,
    ),
    h('time', 'muted', format.time(timeMs), ` · ${format.relative(timeMs)}`),
  );
}

/**
 * @param {Reception} it
 * @param {Happening[]} events
 * @returns {[Tone, string, Child]}
 */
function reception(it, events) {
  const last = events.findLast(({ group }) => group === it.group)?.kind;
  if (last === 'dead') return ['bad', 'Dead letter', link(path`#/dead-letters/${it.group}`, 'Redrive it')];
  if (last)
    return last === 'retried'
      ? ['warn', 'Retried', 'It failed, and came again']
      : ['info', 'Redriven', 'It came again'];
  if (it.filteredOutBy)
    return ['plain', 'Filtered out', ['The group now subscribes to ', h('code', '', clipped(it.filteredOutBy))]];
  switch (it.state) {
    case 'leased':
      return [
        'info',
        'Leased',
        `Not acknowledged after ${format.some(it.failures ?? 0, 'failure')}; due again ${format.relative(it.hiddenUntilMs ?? 0)}`,
      ];
    case 'pulled':
      return ['info', 'In flight', 'Pulled, and not yet committed'];
    case 'passed':
      return ['good', 'Consumed', 'The group has moved past it'];
    default:
      return [
        'warn',
        'Waiting',
        `${it.ahead ? `Behind ${format.some(it.ahead, 'message')}` : 'It is next'}${it.isOnline ? '' : '; no consumer is connected'}`,
      ];
  }
}

/**
 * Lays JSON out without parsing its values, which would round long numbers. Other text stays as it is.
 * @param {string} text
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${'  '.repeat(Math.min(depth, INDENT_MAX))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[[\]{},:]|\s+/g, (token) => {
    if (token === '{' || token === '[') depth += 1;
    if (token === '}' || token === ']') {
      depth -= 1;
      return line() + token;
    }
    return ['{', '[', ','].includes(token) ? token + line() : token === ':' ? ': ' : token.trim();
  });
}

/** @param {string} base64 */
function dump(base64) {
  const rows =
    atob(base64)
      .slice(0, DUMP_BYTES)
      .match(/.{1,16}/gs) ?? [];
  const hex = (/** @type {string} */ row) =>
    [...row].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, '0')).join(' ');
  return rows.map((row) => `${hex(row).padEnd(47)}  ${row.replace(/[^ -~]/g, '.')}`).join('\n');
}

/**
 * @param {View} view
 * @param {Body} body
 */
function bodyCard(view, { text, base64, bytes, isCut, isInflated }) {
  const [pretty, isRaw] = [text === null ? dump(base64 ?? '') : indented(text), Boolean(view.query.raw)];
  const notes = [
    format.bytes(bytes),
    isInflated && 'inflated',
    (isCut || (text === null && bytes > DUMP_BYTES)) && 'only its start is shown',
  ];
  const toggle =
    text !== null &&
    pretty !== text &&
    button(isRaw ? 'Indent' : 'As sent', () => view.set({ raw: isRaw ? '' : '1' }), 'small');
  return card('Body', h('pre', '', isRaw ? (text ?? pretty) : pretty), [
    muted(notes.filter(Boolean).join(', ')),
    toggle,
  ]);
}

/**
 * @param {View} view
 * @param {string} id
 */
export function story(view, id) {
  const tell = async () => {
    /** @type {Story} */
    const { message: it, properties, body, events, groups, isComplete } = await get(path`/messages/${id}`);
    const fates = groups.map((group) => ({ group: group.group, fate: reception(group, events) }));
    const life = card(
      'Its life',
      h(
        'ol',
        'timeline',
        events.map((event) => happening(event, it.id)),
      ),
      !isComplete && muted('There may be more'),
    );
    const readers = card(
      'Its readers',
      table(
        fates,
        it.state === 'queued' ? 'No group has read from its queue.' : 'No consumer sees it while it waits.',
        [
          ['Group', ({ group }) => groupLink(group)],
          ['State', ({ fate }) => badge(fate[0], fate[1])],
          ['', ({ fate }) => fate[2], 'prose'],
        ],
      ),
    );
    const about = card(
      'About',
      facts([
        ['Topic', topicLink(it.topic)],
        [
          'Place',
          `Queue ${it.queue}${it.offset === null ? '' : `, offset ${format.count(it.offset)}`}, on shard ${it.shard}`,
        ],
        ['Tag', tag(it)],
        ['Keys', it.keys.join(' ') || muted('–')],
        ['Unique id', it.uniqueId ?? muted('–')],
      ]),
    );
    return h(
      'div',
      'halves',
      h('div', 'stack', life, readers, about),
      h('div', 'stack', bodyCard(view, body), card('Properties', facts(Object.entries(properties)))),
    );
  };
  return [
    heading(
      'Message',
      h('code', '', id),
      button('Refresh', () => view.refresh()),
    ),
    view.live(tell),
  ];
}
