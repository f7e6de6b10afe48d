// One visit to a page: its place in the address bar, and the parts of it that keep themselves fresh.

import { Refusal, queryText } from './api.js';
import { h, patch } from './dom.js';
import { failure } from './widgets.js';

/** @import {Query} from './api.js' */
/** @import {Child} from './dom.js' */
/** @import {Session} from './types.js' */

export class View {
  #isOpen = true;
  /** @type {(() => void)[]} */
  #refreshers = [];

  /**
   * @param {Session} session
   * @param {string} route
   * @param {Record<string, string>} query
   */
  constructor(session, route, query) {
    this.session = session;
    this.route = route;
    this.query = query;
  }

  close() {
    this.#isOpen = false;
  }

  refresh() {
    this.#refreshers.forEach((refresh) => refresh());
  }

  /** @param {Query} changes */
  href(changes) {
    return `#${this.route}${queryText({ ...this.query, ...changes })}`;
  }

  /**
   * Changes the query, and goes back to the first page.
   * @param {Record<string, string>} changes
   */
  set(changes) {
    Object.assign(this.query, { offset: '', before: '', after: '' }, changes);
    history.replaceState(null, '', this.href({}));
    this.refresh();
  }

  /**
   * A part that is drawn now, at each refresh, and after each period while the tab is seen. If the broker stops
   * answering, what it last said stays, dimmed.
   * @param {() => Promise<Child>} draw
   * @param {number} [periodMs]
   */
  live(draw, periodMs) {
    const [notice, content] = [h('div'), h('div', 'stack', h('p', 'loading', 'Loading…'))];
    let [turn, timer, hasDrawn] = [0, 0, false];
    const run = async () => {
      const mine = ++turn;
      clearTimeout(timer);
      const outcome = await draw().then(
        (drawn) => ({ drawn }),
        (error) => ({ error }),
      );
      if (mine !== turn || !this.#isOpen) return;
      const error = 'error' in outcome ? outcome.error : null;
      const isPassing = error instanceof Refusal && [0, 429, 503].includes(error.status);
      if ('drawn' in outcome) patch(content, outcome.drawn);
      else if (!isPassing || !hasDrawn) patch(content, null);
      hasDrawn ||= !error;
      patch(notice, error && failure(error));
      content.classList.toggle('stale', isPassing);
      // Each denial is recorded, and enough of them raise an alert.
      if (periodMs && (!error || isPassing)) timer = setTimeout(tick, periodMs);
    };
    const tick = () => {
      if (!this.#isOpen) return;
      if (document.hidden) document.addEventListener('visibilitychange', tick, { once: true });
      else run();
    };
    this.#refreshers.push(run);
    run();
    return h('div', 'stack', notice, content);
  }
}
