// Users, roles and their rules.

import { get, post } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import * as format from '../format.js';
import { badge, button, callout, card, field, filterBox, heading, muted, option, pager, table } from '../widgets.js';

/** @import {Child} from '../dom.js' */
/** @import {Page, Rule, Subject} from '../types.js' */
/** @import {View} from '../view.js' */

const ACTIONS = ['Pub', 'Sub', 'Get', 'List', 'Create', 'Update', 'Delete', 'All'];
const USER = 'User:';
const ROLE = 'Role:';

const passwordField = () =>
  field('Password', { name: 'password', type: 'password', required: true, autocomplete: 'new-password' });

/**
 * @param {View} view
 * @param {{title: string, content: Child, verb: string, isGrave?: boolean}} words
 * @param {string} route
 * @param {(values: FormData) => object} body
 */
function change(view, words, route, body) {
  const act = async (/** @type {FormData} */ values) =>
    (await post(route, body(values))).isChanged ? 'Saved' : 'Nothing had to change';
  ask(view, { ...words, act });
}

/** @param {View} view */
function askUser(view) {
  const content = [
    field('Name', { name: 'name', required: true }),
    passwordField(),
    option('A Super user, who may do anything', { type: 'checkbox', name: 'super' }),
  ];
  change(view, { title: 'New user', content, verb: 'Create' }, '/users/create', (values) => ({
    name: values.get('name'),
    password: values.get('password'),
    isSuper: values.has('super'),
  }));
}

/**
 * @param {View} view
 * @param {string} [subject] Without it, the rule begins a role.
 */
function askRule(view, subject) {
  const content = [
    !subject && field('Role', { name: 'role', required: true }),
    field('Resource', {
      name: 'resource',
      required: true,
      placeholder: 'Topic:orders, Group:billing-*, Cluster:* or Role:name',
    }),
    h(
      'div',
      'tools',
      ACTIONS.map((action) => option(action, { type: 'checkbox', name: 'actions', value: action })),
    ),
    field('Only from these addresses', { name: 'sources', placeholder: 'Anywhere, or such as 10.0.0.0/8' }),
    option('Deny these actions', { type: 'checkbox', name: 'denies' }),
    muted('It replaces any rule for the same resource. A role is given whole, and needs no action.'),
  ];
  change(
    view,
    { title: subject ? `New rule for ${subject}` : 'New role, with its first rule', content, verb: 'Save' },
    '/rules/grant',
    (values) => {
      const resource = String(values.get('resource')).trim();
      return {
        subject: subject ?? ROLE + String(values.get('role')).trim(),
        resource,
        actions: /^role:/i.test(resource) ? ['All'] : values.getAll('actions'),
        sources: String(values.get('sources'))
          .split(/[\s,]+/)
          .filter(Boolean),
        denies: values.has('denies'),
      };
    },
  );
}

/**
 * @param {View} view
 * @param {Subject} it
 */
function userTools(view, { subject, isDisabled }) {
  const [name, verb] = [subject.slice(USER.length), isDisabled ? 'Enable' : 'Disable'];
  const cutOff = h('p', '', 'Its connections and sessions end at once.');
  return [
    button(
      'Password…',
      () =>
        change(
          view,
          { title: `New password for ${name}`, content: [passwordField(), cutOff], verb: 'Save' },
          '/users/update',
          (values) => ({ name, password: values.get('password') }),
        ),
      'small',
    ),
    button(
      `${verb}…`,
      () =>
        change(
          view,
          { title: `${verb} ${name}`, content: !isDisabled && cutOff, verb, isGrave: !isDisabled },
          '/users/update',
          () => ({ name, isDisabled: !isDisabled }),
        ),
      'small',
    ),
    button(
      'Delete…',
      () =>
        change(
          view,
          { title: `Delete ${name}`, content: cutOff, verb: 'Delete', isGrave: true },
          '/users/delete',
          () => ({ name }),
        ),
      'small',
    ),
  ];
}

/**
 * @param {View} view
 * @param {Subject} it
 */
function subjectCard(view, it) {
  const { subject, rules } = it;
  const isUser = subject.startsWith(USER);
  const revoke = (/** @type {Rule} */ { resource, isDefault }) =>
    change(
      view,
      { title: `Remove the rule of ${subject} for ${resource}`, content: null, verb: 'Remove', isGrave: true },
      '/rules/revoke',
      () => ({ subject, resource, isDefault }),
    );
  const title = [
    subject.slice(USER.length),
    badge(isUser ? 'plain' : 'info', isUser ? 'User' : 'Role'),
    it.isSuper && badge('warn', 'Super'),
    it.isDisabled && badge('bad', 'Disabled'),
  ];
  return card(
    title,
    [
      table(rules, it.isSuper ? 'It may do anything.' : 'It has no rule, and so may do nothing.', [
        ['Resource', (rule) => [rule.resource, rule.isDefault && badge('plain', 'Default')], 'mono'],
        [
          'Actions',
          (rule) =>
            rule.resource.startsWith(ROLE)
              ? muted('Holds the role')
              : rule.actions.map((action) =>
                  badge(rule.denies ? 'bad' : 'good', rule.denies ? `No ${action}` : action),
                ),
        ],
        ['From', (rule) => rule.sources.join(', ') || muted('Anywhere')],
        ['', (rule) => button('Remove…', () => revoke(rule), 'small'), 'number'],
      ]),
      it.ruleCount > rules.length &&
        h('p', 'empty', `${format.count(it.ruleCount - rules.length)} more: see rmq-shard acl list.`),
    ],
    [button('Add a rule…', () => askRule(view, subject), 'small'), isUser && userTools(view, it)],
  );
}

/** @param {View} view */
export function access(view) {
  const list = async () => {
    const { q, offset } = view.query;
    /** @type {Page<Subject>} */
    const { items, total } = await get('/subjects', { q, offset });
    if (items.length === 0)
      return card(null, h('p', 'empty', q ? 'No user or role has that in its name.' : 'No users or roles yet.'));
    return [
      h(
        'div',
        'stack subjects',
        items.map((it) => subjectCard(view, it)),
      ),
      pager(view, total),
    ];
  };
  const { authenticates, authorizes } = view.session;
  const tools = [
    filterBox(view, 'Filter users and roles'),
    button('New role…', () => askRule(view)),
    button('New user…', () => askUser(view), 'primary'),
  ];
  return [
    heading('Users and roles', 'Of this broker group. Each group keeps its own.', tools),
    !authorizes &&
      callout(
        'warn',
        authenticates ? 'Rules are not checked' : 'Nobody is asked for a user',
        'What is set here takes effect with authorizationEnabled=true.',
      ),
    view.live(list),
  ];
}
