/** The log: a window of lines that follows the scrubber, and that moves it when a line is clicked. */

import { type Component, button, el, grouped, onKeys, reveal, searchBox, setText, whenChanged } from './dom';
import type { Log } from './protocol';
import type { Store } from './store';

export function logView(store: Store): Component {
  const summary = el('summary');
  const search = searchBox('Search the log', text => store.change({ search: text, log_tick: null }));
  const found = el('span', { class: 'tfnb-label', role: 'status' });
  const box = el('div', { class: 'tfnb-lines', tabindex: 0, role: 'group', 'aria-label': 'Log lines' });
  const node = el(
    'details',
    { class: 'tfnb-log' },
    summary,
    el('div', { class: 'tfnb-controls' }, search, found),
    box
  );
  let lines = new Map<number, HTMLElement>();
  let touched = false;

  const current = () => store.request.tick ?? store.frame?.[1] ?? null;
  const by = (count: number) => () => {
    const ticks = [...lines.keys()];
    const from = ticks.findLastIndex(tick => tick <= (current() ?? Infinity));
    store.seek(ticks.at(Math.min(Math.max(from + count, 0), ticks.length - 1)) ?? null);
  };
  onKeys(box, { ArrowUp: by(-1), ArrowDown: by(1) });
  summary.addEventListener('click', () => (touched = true));
  node.addEventListener('toggle', () => update());
  box.addEventListener('click', ({ target }) => {
    const tick = (target as Element).closest<HTMLElement>('[data-tick]')?.dataset.tick;
    if (tick !== undefined && getSelection()?.isCollapsed) {
      store.seek(Number(tick));
    }
  });

  const show = whenChanged((log: Log, sought: string) => {
    // The lines at hand are searched here as well, since a busy kernel may not answer.
    const matching = log.lines.filter(([tick, text]) => tick < 0 || text.toLowerCase().includes(sought));
    const nodes = matching.map(([tick, text]) =>
      tick < 0
        ? el('div', { class: 'tfnb-label' }, text)
        : el('div', { 'data-tick': tick }, ...marked(text, sought))
    );
    const atEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
    lines = new Map(matching.flatMap(([tick], n) => (tick < 0 ? [] : [[tick, nodes[n]]])));
    const ticks = [...lines.keys()];
    const pager = (count: number, which: string, tick: number | undefined) =>
      count ? [button(`${grouped(count)} ${which}`, () => store.change({ log_tick: tick ?? null }))] : [];
    box.replaceChildren(
      ...pager(log.before, 'earlier', ticks.at(0)),
      ...nodes,
      ...pager(log.after, 'later', ticks.at(-1))
    );
    const matches = lines.size + (log.search.toLowerCase() === sought ? log.before + log.after : 0);
    setText(found, sought ? `${grouped(matches)} found` : '');
    if (atEnd && store.request.tick === null) {
      box.scrollTop = box.scrollHeight;
    }
  });

  const mark = whenChanged((line: HTMLElement | undefined, sought: HTMLElement | undefined) => {
    box.querySelector('[aria-current]')?.removeAttribute('aria-current');
    line?.setAttribute('aria-current', 'true');
    if (sought) {
      reveal(box, sought);
    }
  });

  // Until the reader decides, it is open just when there is nothing to plot.
  const openByDefault = whenChanged((nothing: boolean) => (node.open = touched ? node.open : nothing));

  const update = () => {
    const { log, listing } = store.parts;
    const { request } = store;
    node.hidden = !log?.kept;
    if (log) {
      setText(summary, `Log (${grouped(log.kept)})`);
      openByDefault(listing?.plottable === false);
      search.hidden = log.kept < 2;
      if (node.open) {
        show(log, request.search.toLowerCase());
        mark(lines.get(current() ?? -1), lines.get(request.log_tick ?? request.tick ?? -1));
      }
    }
  };
  return { node, update };
}

function marked(text: string, sought: string): (Node | string)[] {
  if (!sought) {
    return [text];
  }
  const pattern = new RegExp(`(${sought.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')})`, 'i');
  return text.split(pattern).map((piece, n) => (n % 2 ? el('mark', {}, piece) : piece));
}
