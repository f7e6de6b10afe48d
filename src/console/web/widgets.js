// The parts that pages are made of.

import { path } from './api.js';
import { h } from './dom.js';
import * as format from './format.js';

/** @import {Attributes, Child} from './dom.js' */
/** @import {View} from './view.js' */
/** @typedef {'good' | 'warn' | 'bad' | 'info' | 'plain'} Tone */

export const PAGE_ROWS = 50;
const TYPING_PAUSE_MS = 150;

/**
 * @param {string} href
 * @param {...Child} children
 */
export const link = (href, ...children) => h('a', { href }, children);

/** @param {string} name */
export const topicLink = (name) => link(path`#/topics/${name}`, name);

/** @param {string} name */
export const groupLink = (name) => link(path`#/groups/${name}`, name);

/**
 * @param {Tone} tone
 * @param {Child} text
 */
export const badge = (tone, text) => h('span', `badge ${tone}`, text);

/** @param {Child} text */
export const muted = (text) => h('span', 'muted', text);

/**
 * Text that a client chose. It may be long, or written from right to left.
 * @param {string | null | undefined} text
 */
export const clipped = (text) => (text ? h('bdi', { class: 'clipped', title: text }, text) : muted('–'));

/** @param {number | null} ms */
export const moment = (ms) => (ms === null ? muted('–') : h('time', { title: format.time(ms) }, format.relative(ms)));

/**
 * @param {number} value
 * @param {(value: number) => string} show
 */
export const figure = (value, show = format.count) => (value ? show(value) : muted('0'));

/**
 * @param {number} share From 0 to 1.
 * @param {Tone} tone
 */
export const meter = (share, tone = 'info') => h('progress', { class: tone, max: 1, value: share.toFixed(3) });

/**
 * @param {Child} text
 * @param {() => unknown} onclick
 * @param {string} [kind]
 */
export const button = (text, onclick, kind) => h('button', { type: 'button', class: kind, onclick }, text);

/**
 * @param {Tone} tone
 * @param {Child} title
 * @param {...Child} text
 */
export const callout = (tone, title, ...text) =>
  h('div', `callout ${tone}`, h('strong', '', title), text.length > 0 && h('p', '', text));

/** @param {unknown} error */
export const failure = (error) =>
  h(
    'div',
    { class: 'callout bad', role: 'alert' },
    format.capital(error instanceof Error ? error.message : String(error)),
  );

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {...Child} tools
 */
export const heading = (title, subtitle, ...tools) =>
  h('header', 'heading', h('div', '', h('h1', '', title), h('p', 'muted', subtitle)), h('div', 'tools', tools));

/**
 * @param {Child} title
 * @param {Child} content
 * @param {Child} [aside]
 */
export const card = (title, content, aside) =>
  h('section', 'card', title && h('header', '', h('h2', '', title), h('div', 'aside', aside)), content);

/** @param {[string, Child, Child?][]} tiles Each a label, a figure and a note. */
export function stats(tiles) {
  const tile = (/** @type {[string, Child, Child?]} */ [label, value, note]) =>
    h('div', 'card stat', h('dt', '', label), h('dd', '', value), h('dd', 'muted', note));
  return h('dl', 'stats', tiles.map(tile));
}

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    'dl',
    'facts',
    pairs.map(([name, value]) => [h('dt', '', name), h('dd', '', value)]),
  );

/**
 * @template T
 * @param {[title: Child, cell: (row: T) => Child, kind?: 'number' | 'wide' | 'mono' | 'prose'][]} columns
 * @param {T[]} rows
 * @param {Child} empty What to say if there are none.
 */
export function table(rows, empty, columns) {
  if (rows.length === 0) return h('p', 'empty', empty);
  const head = h(
    'tr',
    '',
    columns.map(([title, , kind]) => h('th', { class: kind, scope: 'col' }, title)),
  );
  const line = (/** @type {T} */ row) =>
    h(
      'tr',
      '',
      columns.map(([, cell, kind]) => h('td', { class: kind }, cell(row))),
    );
  return h('div', 'scroll', h('table', '', h('thead', '', head), h('tbody', '', rows.map(line))));
}

/**
 * A column's title that sorts by it.
 * @param {View} view
 * @param {string} current
 */
export const sorter = (view, current) => (/** @type {string} */ title, /** @type {string} */ sort) =>
  button(title, () => view.set({ sort }), sort === current ? 'sort active' : 'sort');

/**
 * @param {string} text
 * @param {string | false | null} href
 */
const step = (text, href) => (href ? h('a', { class: 'button', href }, text) : h('span', 'button disabled', text));

/**
 * @param {View} view
 * @param {number} total
 */
export function pager(view, total) {
  const offset = Number(view.query.offset || 0);
  const end = Math.min(offset + PAGE_ROWS, total);
  if (offset === 0 && end === total) return null;
  return h(
    'footer',
    'pager',
    muted(`${format.count(Math.min(offset + 1, total))}–${format.count(end)} of ${format.count(total)}`),
    step('Previous', offset > 0 && view.href({ offset: Math.max(offset - PAGE_ROWS, 0) })),
    step('Next', end < total && view.href({ offset: end })),
  );
}

/**
 * For a list that goes on from a bookmark.
 * @param {View} view
 * @param {'before' | 'after'} parameter
 * @param {string | null} next
 */
export function continuation(view, parameter, next) {
  const [first, further] = parameter === 'before' ? ['Newest', 'Older'] : ['First', 'Next'];
  if (!next && !view.query[parameter]) return null;
  return h(
    'footer',
    'pager',
    step(first, view.query[parameter] && view.href({ [parameter]: '' })),
    step(further, next && view.href({ [parameter]: next })),
  );
}

/**
 * It sets a parameter as the user types.
 * @param {View} view
 * @param {string} label
 */
export function filterBox(view, label, name = 'q') {
  let timer = 0;
  const box = h('input', {
    type: 'search',
    placeholder: label,
    'aria-label': label,
    value: view.query[name],
    spellcheck: 'false',
  });
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => box.isConnected && view.set({ [name]: box.value.trim() }), TYPING_PAUSE_MS);
  };
  return box;
}

/**
 * @param {View} view
 * @param {string} name
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 */
export function chooser(view, name, label, choices) {
  const options = choices.map(([value, text]) => h('option', { value, selected: value === view.query[name] }, text));
  const menu = h('select', { 'aria-label': label }, options);
  menu.onchange = () => view.set({ [name]: menu.value });
  return menu;
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 */
export const field = (label, attributes) =>
  h('label', 'field', h('span', '', label), h('input', { autocomplete: 'off', spellcheck: 'false', ...attributes }));

/**
 * @param {Child} label
 * @param {Attributes} attributes
 */
export const option = (label, attributes) => h('label', 'option', h('input', attributes), h('span', '', label));
