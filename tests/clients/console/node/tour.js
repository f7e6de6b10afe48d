// Goes through every page of the console in headless Chromium, on the broker that shop.rs and annex.rs furnish.

import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const PATIENCE_MS = 60_000;

/** @type {{address: string, user: string, password: string, markup: string, markupId: string}} */
const facts = JSON.parse(process.argv[2]);
const origin = `http://${facts.address}`;

const folders = (process.env.PATH ?? '').split(delimiter);
const executablePath = ['chromium-headless-shell', 'chromium']
  .flatMap((name) => folders.map((folder) => join(folder, name)))
  .find(existsSync);
assert(executablePath, 'Chromium is not on the PATH; tests/run installs it');
const args = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
];
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage({ viewport: { width: 1360, height: 860 } });
page.setDefaultTimeout(PATIENCE_MS);

/** @type {string[]} */
const faults = [];
page.on('pageerror', (error) => faults.push(String(error)));
page.on('console', (message) => /status of 40[13]/.test(message.text()) || faults.push(message.text()));
page.on('request', (request) => request.url().startsWith(`${origin}/`) || faults.push(`it asked for ${request.url()}`));

/** @param {string | RegExp} text */
const see = (text) => page.getByText(text).first().waitFor();
/** @param {string | RegExp} name */
const follow = (name) => page.getByRole('link', { name, exact: true }).first().click();
/** @param {string} name */
const press = (name) => page.getByRole('button', { name, exact: true }).last().click();
/** @param {...string} texts */
const row = (...texts) =>
  texts
    .reduce((rows, hasText) => rows.filter({ hasText }), page.getByRole('row'))
    .first()
    .waitFor();

/** @param {string} name */
async function picture(name) {
  const folder = process.env.CONSOLE_SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`) });
}

/**
 * @param {string} user
 * @param {string} password
 */
async function signIn(user, password) {
  await page.getByLabel('User', { exact: true }).fill(user);
  await page.getByLabel('Password').fill(password);
  await press('Sign in');
}

async function overview() {
  await page.goto(origin);
  await signIn(facts.user, 'a guess');
  await see('is wrong');
  await picture('login');
  await signIn(facts.user, facts.password);
  await row('on CPU', 'Healthy');
  await row('broker-a', 'Master');
  await page.locator('.line.sent').waitFor({ state: 'attached' });
  assert.match(await page.locator('.percentiles').first().innerText(), /p99\s+[≤>] [\d.]+ (µs|ms|s)/);
  assert(
    !(await page.evaluate(() => JSON.stringify([sessionStorage, localStorage, document.cookie]))).includes(
      facts.password,
    ),
  );
  await picture('overview');
}

async function topics() {
  await follow('Topics');
  await row('reminders');
  await picture('topics');
  await page.keyboard.press('/');
  await page.keyboard.type('ORD');
  await page.getByRole('link', { name: 'reminders' }).waitFor({ state: 'detached' });
  await page.reload();
  assert.equal(await page.getByLabel('Filter topics').inputValue(), 'ORD');
  await follow('orders');
  await row('shipping', '8');
  await picture('topic');
}

async function groups() {
  await follow('Groups');
  for (const texts of [
    ['shipping', 'No consumers'],
    ['mailer', 'Clashing'],
    ['fraud', 'Conflicting'],
    ['search', 'Stuck queue'],
  ])
    await row(...texts);
  await picture('groups');
  await follow('search');
  await see('Queue 2 of orders stands still at offset 1');
  await picture('group');
  await follow('See that message');
  await row('order-6');

  await page.goto(`${origin}/#/groups/shipping/orders`);
  await press('Reset offsets…');
  await page.getByLabel('The latest').check();
  await see('Preview: 8 messages skipped');
  await picture('reset');
  await page.getByLabel('The earliest').check();
  await see('Preview: 4 messages delivered again');
  await press('Reset offsets');
  await see('Offsets reset: 4 messages delivered again');
}

async function messages() {
  await follow('Messages');
  await page.getByLabel('Topic', { exact: true }).fill('orders');
  await press('Search');
  await row('order-11');
  await picture('messages');
  await page.getByLabel('Key, unique id').fill(' order-5 ');
  await press('Search');
  await page.getByText('order-11').waitFor({ state: 'detached' });
  await follow(/^\d{4}-/);
  await see('Became a dead letter');
  await row('shipping', 'Behind 1 message');
  await see('"customer": 9007199254740993,');
  await picture('story');

  await follow('Redrive it');
  await see('3 waiting, of 3 stored');
  await picture('dead-letters');
  await press('Redrive all…');
  await picture('redrive');
  await press('Redrive');
  await see('0 waiting, of 3 stored');
  await follow('Dead letters');
  await row('billing', '3');

  await follow('Light queues');
  await see('On the fullest shard');
  await page.getByLabel('Name').fill('customer/1');
  await press('Show');
  await row('orders', 'tea-10');
  await picture('light-queue');

  await follow('Transactions');
  await row('checkout', 'payments');
  await picture('transactions');
  await follow('Timers');
  await row('in 30 h', 'in 1 d');
  await picture('timers');
}

async function badges() {
  await follow('Topics');
  for (const texts of [
    ['chat', 'LITE'],
    ['bulk', 'Batch queues'],
    ['prices', 'Compacted', 'Until replaced'],
    ['ledger', 'Static'],
  ])
    await row(...texts);
  await follow('ledger');
  await row('Logical queue 1', 'Takes sends', 'broker-a queue 0 from 0');
}

async function liteTopics() {
  await follow('Groups');
  await follow('agents');
  await row('lobby', '7');
  await row('attic');
  await row('help-desk', '2');
  await picture('lite-topics');
}

async function devices() {
  await follow('MQTT');
  await row('lamp', 'application', 'home/# (1)');
  await picture('mqtt');
  await page.getByLabel('What to list').selectOption('retained');
  await row('home/hall/heat', 'sensor', facts.markup);
  assert.equal(await page.locator('main img, main script').count(), 0);
  await page.getByLabel('What to list').selectOption('sessions');
  await row('absent', 'home/+/door (1)');
  await press('End');
  await press('End session');
  await see('The session has ended.');
  await see('No such session is stored.');
}

async function markupStaysText() {
  const named = encodeURIComponent(facts.markup);
  for (const route of [
    `messages?key=${facts.markupId}`,
    'groups/fraud',
    `messages/${facts.markupId}`,
    `topics?q=${named}`,
  ]) {
    await page.goto(`${origin}/#/${route}`);
    await see(route.startsWith('topics') ? 'No topic has that' : facts.markup);
    assert.equal(await page.locator('main img, main script').count(), 0);
  }
  assert.notEqual(await page.title(), 'run');
  assert.deepEqual(faults, []);
  // Even a mistake in the console could not make markup of it.
  await assert.rejects(
    page.evaluate((text) => Reflect.set(document.body, 'innerHTML', text), facts.markup),
    /TrustedHTML/,
  );
  faults.length = 0;
}

async function users() {
  await follow('Users and roles');
  await press('New user…');
  await page.getByLabel('Name').fill('clerk');
  await page.getByLabel('Password').fill('pässword');
  await press('Create');
  await page.locator('section', { hasText: 'clerk' }).getByRole('button', { name: 'Add a rule…' }).click();
  await page.getByLabel('Resource').fill('Topic:orders');
  await page.getByLabel('Get').check();
  await press('Save');
  await row('Topic:orders', 'Get');
  await picture('users');
  await follow('Audit');
  await row(facts.user, 'Grant', 'User:clerk');
  await picture('audit');
  await follow('Alerts');
  await row('Consumer lag', 'Quiet');
  await picture('alerts');

  await press('Sign out');
  await signIn('clerk', 'pässword');
  await see('User:clerk has no permission to Get "Cluster"');
  await page.goto(`${origin}/#/topics/orders`);
  await row('Queue 3');
}

try {
  const parts = [overview, topics, groups, messages, badges, liteTopics, devices, markupStaysText, users];
  for (const part of parts) await part();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(page.url(), faults, await page.locator('body').innerText());
  throw error;
} finally {
  await browser.close();
}
