// The audit trail, and the alerts.

import { get } from '../api.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import {
  badge,
  button,
  callout,
  card,
  chooser,
  clipped,
  continuation,
  figure,
  filterBox,
  heading,
  muted,
  table,
} from '../widgets.js';

/** @import {Alerts, AuditRecord, Run} from '../types.js' */
/** @import {View} from '../view.js' */
/** @import {Tone} from '../widgets.js' */

const EVENTS = 'delete,permission,config,denial,alert,gap';
/** @type {[string, string][]} */
const KINDS = [
  ['', 'All but traffic'],
  ['delete,permission,config', 'Changes'],
  ['denial', 'Denials'],
  ['alert', 'Alerts'],
  ['send,consume', 'Traffic'],
  [`${EVENTS},send,consume`, 'Everything'],
];
/** @type {Record<string, Tone>} */
const OUTCOMES = { ok: 'good', failed: 'bad', denied: 'bad', begun: 'plain', unknown: 'warn' };

/** @param {View} view */
export function audit(view) {
  const list = async () => {
    const { kind, user, resource, before } = view.query;
    /** @type {Run<AuditRecord> & {isEnabled: boolean}} */
    const { isEnabled, items, next } = await get('/audit', { kind: kind || EVENTS, user, resource, before });
    if (!isEnabled) return callout('plain', 'No trail is kept', 'Set auditEnable=true to record who does what.');
    // An action that has an outcome needs no line for its beginning.
    const ended = new Set(items.map(({ begun }) => begun));
    return card(null, [
      table(
        items.filter(({ id }) => !ended.has(id)),
        next ? 'None among these records. There are older ones to search.' : 'No record matches.',
        [
          ['Time', (it) => format.time(it.timeMs), 'mono'],
          [
            'Who',
            (it) => [
              it.claimed ? [clipped(it.claimed), muted(' (claimed)')] : it.user && clipped(it.user),
              it.address && muted(` ${it.address}`),
            ],
          ],
          ['Action', (it) => [it.action, it.count > 1 && muted(` × ${format.count(it.count)}`)]],
          ['Outcome', (it) => badge(OUTCOMES[it.outcome], format.capital(it.outcome))],
          ['Resource', (it) => clipped([it.resource, it.group].filter(Boolean).join(' as ')), 'mono'],
          ['Detail', (it) => clipped(it.detail), 'wide'],
        ],
      ),
      continuation(view, 'before', next),
    ]);
  };
  const tools = [
    filterBox(view, 'User', 'user'),
    filterBox(view, 'Resource prefix', 'resource'),
    chooser(view, 'kind', 'Kinds of record', KINDS),
    button('Refresh', () => view.refresh()),
  ];
  return [heading('Audit', 'Who did what, newest first.', tools), view.live(list)];
}

/** @param {string} rule */
const ruleName = (rule) => format.capital(rule.replaceAll('_', ' '));

async function standing() {
  /** @type {Alerts} */
  const { isEnabled, firing, rules } = await get('/alerts');
  if (!isEnabled) return callout('plain', 'Alerts are off', 'Set alertEnable=true to have the broker watch itself.');
  const shown = firing.map(({ rule, text, forMs }) =>
    callout('bad', [ruleName(rule), muted(` for ${format.duration(forMs)}`)], text),
  );
  return [
    h('div', 'stack', shown.length > 0 ? shown : callout('good', 'No alert is firing')),
    card(
      'Rules',
      table(rules, '', [
        ['Rule', ({ rule }) => ruleName(rule)],
        ['State', (it) => (it.firing ? badge('bad', `${format.count(it.firing)} firing`) : badge('good', 'Quiet'))],
        ['Fired since the start', ({ fired }) => figure(fired), 'number'],
      ]),
    ),
  ];
}

/** @param {View} view */
export const alerts = (view) => [
  heading('Alerts', 'One is resolved once its cause has been absent for a whole window.'),
  view.live(standing, 5000),
];
