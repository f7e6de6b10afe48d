// Asks before a change, and tells of its outcome.

import { h, patch } from './dom.js';
import { button, failure } from './widgets.js';

/** @import {Child} from './dom.js' */
/** @import {View} from './view.js' */

const TOAST_MS = 5000;

/** @param {string} text */
function toast(text) {
  document.querySelector('.toast')?.remove();
  const note = document.body.appendChild(h('div', { class: 'toast', role: 'status' }, text));
  setTimeout(() => note.remove(), TOAST_MS);
}

/**
 * The dialog stays open, with the cause, if `act` fails. Otherwise what it returns is shown, and the page refreshed.
 * @param {View} view
 * @param {{title: string, content: Child, verb: string, isGrave?: boolean,
 *   act: (values: FormData, dialog: HTMLDialogElement) => Promise<string>}} options
 */
export function ask(view, { title, content, verb, isGrave, act }) {
  const [notice, submit] = [h('div'), h('button', isGrave ? 'grave' : 'primary', verb)];
  const cancel = button('Cancel', () => dialog.close());
  const form = h('form', 'stack', h('h2', '', title), content, notice, h('footer', 'tools', cancel, submit));
  const dialog = document.body.appendChild(h('dialog', { 'aria-label': title }, form));
  dialog.onclose = () => dialog.remove();
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      toast(await act(new FormData(form), dialog));
      dialog.close();
    } catch (error) {
      patch(notice, failure(error));
    }
    submit.disabled = false;
    view.refresh();
  };
  dialog.showModal();
  return { form, submit };
}
