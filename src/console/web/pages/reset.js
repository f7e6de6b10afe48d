// Resets a group's offsets in a topic. What is applied is exactly what the preview showed.

import { path, post } from '../api.js';
import { ask } from '../dialog.js';
import { h, patch } from '../dom.js';
import * as format from '../format.js';
import { PAGE_ROWS, badge, callout, failure, field, figure, muted, option, table } from '../widgets.js';

/** @import {Plan} from '../types.js' */
/** @import {View} from '../view.js' */

const HOUR_MS = 3_600_000;

/** @param {Plan} plan */
const summary = ({ replayed, skipped }) =>
  [
    replayed && `${format.some(replayed, 'message')} delivered again`,
    skipped && `${format.some(skipped, 'message')} skipped`,
  ]
    .filter(Boolean)
    .join(', and ');

/** @param {Plan} plan */
function show(plan) {
  const change = (/** @type {number} */ step) =>
    step
      ? badge(step > 0 ? 'warn' : 'info', `${step > 0 ? 'Skips' : 'Replays'} ${format.count(Math.abs(step))}`)
      : muted('Stays');
  const live = plan.consumers > 0 && `${format.some(plan.consumers, 'consumer')} will be sent there without a restart.`;
  return [
    callout(
      plan.skipped ? 'warn' : 'info',
      `Preview: ${summary(plan) || 'nothing moves'}`,
      live || 'No consumer is connected.',
    ),
    h(
      'div',
      'card',
      table(plan.queues.slice(0, PAGE_ROWS), 'The topic has no queues.', [
        ['Queue', ({ queue }) => queue],
        ['From', ({ from }) => figure(from), 'number'],
        ['To', ({ to }) => figure(to), 'number'],
        ['Change', ({ from, to }) => change(to - from), 'number'],
      ]),
    ),
    plan.queues.length > PAGE_ROWS && muted(`and ${format.some(plan.queues.length - PAGE_ROWS, 'more queue')}`),
  ];
}

/** @param {FormData} values */
function goal(values) {
  const text = (/** @type {string} */ name) => String(values.get(name));
  if (text('to') === 'time') return text('time') ? { timeMs: new Date(text('time')).getTime() } : null;
  if (text('to') === 'offset')
    return text('queue') && text('offset') ? { offsets: { [text('queue')]: Number(text('offset')) } } : null;
  return text('to');
}

/**
 * @param {View} view
 * @param {string} group
 * @param {string} topic
 */
export function askReset(view, group, topic) {
  const [route, preview] = [path`/groups/${group}/topics/${topic}`, h('div', 'stack')];
  const choice = (/** @type {string} */ value, /** @type {string} */ label) =>
    option(label, { type: 'radio', name: 'to', value, checked: value === 'time' });
  const time = h(
    'div',
    'tools',
    field('Time', {
      type: 'datetime-local',
      name: 'time',
      step: 1,
      value: format
        .time(Date.now() - HOUR_MS)
        .slice(0, 19)
        .replace(' ', 'T'),
    }),
  );
  const place = h(
    'div',
    'tools',
    field('Queue', { type: 'number', name: 'queue', min: 0, value: 0 }),
    field('Offset', { type: 'number', name: 'offset', min: 0 }),
  );
  /** @type {Plan | null} */
  let plan = null;
  let turn = 0;

  const act = async () => {
    const offsets = Object.fromEntries((plan?.queues ?? []).map(({ queue, to }) => [queue, to]));
    return `Offsets reset: ${summary(await post(`${route}/reset`, { to: { offsets } })) || 'nothing moved'}`;
  };
  const choices = h(
    'div',
    'tools',
    choice('time', 'A time'),
    choice('earliest', 'The earliest'),
    choice('latest', 'The latest'),
    choice('offset', 'One offset'),
  );
  const { form, submit } = ask(view, {
    title: `Reset ${group} in ${topic}`,
    content: [choices, time, place, preview],
    verb: 'Reset offsets',
    isGrave: true,
    act,
  });

  const look = async () => {
    const [mine, values] = [++turn, new FormData(form)];
    const to = goal(values);
    [time.hidden, place.hidden, submit.disabled] = [values.get('to') !== 'time', values.get('to') !== 'offset', true];
    if (!to) return patch(preview, null);
    try {
      /** @type {Plan} */
      const answer = await post(`${route}/preview`, { to });
      if (mine !== turn) return;
      [plan, submit.disabled] = [answer, false];
      patch(preview, show(answer));
    } catch (error) {
      if (mine === turn) patch(preview, failure(error));
    }
  };
  form.oninput = look;
  look();
}
