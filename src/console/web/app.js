// The frame around the pages: signing in, the menu, and which page an address means.

import { Refusal, get, hasToken, sessionEvents, signIn, signOut } from './api.js';
import { h, patch, svg } from './dom.js';
import { access } from './pages/access.js';
import { alerts, audit } from './pages/audit.js';
import { deadLetters, deadLettersOf } from './pages/dead-letters.js';
import { group, groupInTopic, groups } from './pages/groups.js';
import { lightQueues } from './pages/light.js';
import { messages } from './pages/messages.js';
import { mqtt } from './pages/mqtt.js';
import { overview } from './pages/overview.js';
import { timers, transactions } from './pages/pending.js';
import { story } from './pages/story.js';
import { topic, topics } from './pages/topics.js';
import { View } from './view.js';
import { button, failure, field, heading, muted } from './widgets.js';

/** @import {Child} from './dom.js' */
/** @import {Session} from './types.js' */

const RETRY_MS = 2000;

/**
 * A `*` stands for a name, which the page is given.
 * @type {Record<string, (view: View, ...names: string[]) => Child>}
 */
const PAGES = {
  '/': overview,
  '/topics': topics,
  '/topics/*': topic,
  '/groups': groups,
  '/groups/*': group,
  '/groups/*/*': groupInTopic,
  '/messages': messages,
  '/messages/*': story,
  '/light-queues': lightQueues,
  '/dead-letters': deadLetters,
  '/dead-letters/*': deadLettersOf,
  '/transactions': transactions,
  '/timers': timers,
  '/mqtt': mqtt,
  '/access': access,
  '/audit': audit,
  '/alerts': alerts,
};

/** Each a section, its title and the path of its icon. */
const MENU = [
  ['', 'Overview', 'M2 10h3l2.5-6 4 12 2.5-6h4'],
  ['topics', 'Topics', 'M3 5h14M3 10h14M3 15h9'],
  ['groups', 'Groups', 'M8 9a3 3 0 1 0 0-6 3 3 0 0 0 0 6M2 17a6 5 0 0 1 12 0M14 4a3 3 0 0 1 0 5M16 13q2 1 2 4'],
  ['messages', 'Messages', 'M9 15A6 6 0 1 0 9 3a6 6 0 0 0 0 12M13.5 13.5 17 17'],
  ['light-queues', 'Light queues', 'M3 10h5M8 10l4-5h5M8 10h9M8 10l4 5h5'],
  ['dead-letters', 'Dead letters', 'M3 5h14v11H3zM3 5l7 6 7-6'],
  ['transactions', 'Transactions', 'M3 7h13l-3-3M17 13H4l3 3'],
  ['timers', 'Timers', 'M10 17a7 7 0 1 0 0-14 7 7 0 0 0 0 14M10 6v4l3 2'],
  ['mqtt', 'MQTT', 'M4 4a12 12 0 0 1 12 12M4 9a7 7 0 0 1 7 7M4 14a2 2 0 0 1 2 2'],
  ['access', 'Users and roles', 'M4 9h12v8H4zM7 9V6a3 3 0 0 1 6 0v3'],
  ['audit', 'Audit', 'M4 3h12v14H4zM7 7h6M7 10h6M7 13h3'],
  ['alerts', 'Alerts', 'M3 14h14l-2-3V8A5 5 0 0 0 5 8v3zM8 17h4'],
];

/** @type {View | null} */
let current = null;

const brand = () => h('div', 'brand', h('img', { src: 'console/icon.svg', alt: '' }), 'rmq-shard');

/** @param {...Child} content */
function showAlone(...content) {
  current?.close();
  onhashchange = null;
  document.title = 'rmq-shard';
  document.body.replaceChildren(h('main', 'alone', h('div', 'card stack', brand(), content)));
}

function showLogin() {
  if (document.querySelector('form.login')) return;
  const notice = h('div');
  const form = h(
    'form',
    'login stack',
    field('User', { name: 'user', required: true, autocomplete: 'username' }),
    field('Password', { name: 'password', type: 'password', required: true, autocomplete: 'current-password' }),
    notice,
    h('button', 'primary', 'Sign in'),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const values = new FormData(form);
    signIn(String(values.get('user')).trim(), String(values.get('password'))).then(start, (error) =>
      patch(notice, failure(error)),
    );
  };
  showAlone(form);
  form.querySelector('input')?.focus();
}

/** @param {string} step */
function decode(step) {
  try {
    return decodeURIComponent(step);
  } catch {
    return step;
  }
}

/** @param {Session} session */
function showConsole(session) {
  const [menu, main] = [h('nav'), h('main', 'stack')];
  const leave = () => signOut().then(showLogin, showLogin);
  const who = h(
    'footer',
    '',
    h('strong', '', session.user ?? 'No users'),
    muted(session.user ? session.isSuper && 'Super user' : 'Open to this machine only'),
    hasToken() && button('Sign out', leave),
  );
  const where = h('p', 'where', h('strong', '', session.broker), muted(`${session.cluster} · v${session.version}`));
  document.body.replaceChildren(h('aside', '', brand(), where, menu, who), main);

  const navigate = () => {
    const [route, query] = (location.hash.slice(1) || '/').split('?');
    const [section = '', ...names] = route.split('/').slice(1).map(decode);
    const item = (/** @type {string[]} */ [name, title, icon]) =>
      h(
        'a',
        { href: `#/${name}`, 'aria-current': name === section && 'page' },
        svg('svg', { viewBox: '0 0 20 20', 'aria-hidden': 'true' }, svg('path', { d: icon })),
        title,
      );
    patch(menu, MENU.map(item));
    document.title = [names[0] ?? MENU.find(([name]) => name === section)?.[1], session.broker]
      .filter(Boolean)
      .join(' · ');
    current?.close();
    document.querySelector('dialog')?.close();
    current = new View(session, route, Object.fromEntries(new URLSearchParams(query)));
    const page = PAGES[`/${section}${'/*'.repeat(names.length)}`];
    main.replaceChildren();
    patch(main, page ? page(current, ...names) : heading('No such page', 'Choose one from the menu.'));
    scrollTo(0, 0);
  };
  onhashchange = navigate;
  navigate();
}

async function start() {
  try {
    showConsole(await get('/session'));
  } catch (error) {
    const status = error instanceof Refusal ? error.status : null;
    if (status === 401) return;
    showAlone(failure(error));
    if (status === 0 || status === 503) setTimeout(start, RETRY_MS);
  }
}

onkeydown = (event) => {
  const box = document.querySelector('main input');
  if (event.key !== '/' || document.activeElement?.matches('input, select, dialog *')) return;
  if (box instanceof HTMLInputElement) {
    event.preventDefault();
    box.select();
  }
};
sessionEvents.addEventListener('ended', showLogin);
start();
