/**
 * The panel's browser half, as an anywidget module.
 *
 * The kernel draws each chart with matplotlib and sends the numbers of every print along with it. Scrubbing
 * and hovering then only rewrite a few paths here. Whatever changes the axes is a request to the kernel.
 */

import type { AnyModel } from '@anywidget/types';
import { detailView } from './detail';
import { el } from './dom';
import { headView } from './head';
import { listing } from './listing';
import { logView } from './log';
import type { State } from './protocol';
import { Store } from './store';
import './style/frame.css';
import './style/controls.css';
import './style/listing.css';
import './style/detail.css';
import './style/log.css';

function mount(store: Store, host: HTMLElement): () => void {
  const [head, list, detail, log] = [headView(store), listing(store), detailView(store), logView(store)];
  const main = el('div', { class: 'tfnb-main' }, detail.node);
  const body = el('div', { class: 'tfnb-body' }, list.node, main);
  // Those classes keep MathJax from reading users' dollar signs as TeX.
  const root = el('div', { class: 'tfnb-panel mathjax_ignore tex2jax_ignore' }, head.node, body, log.node);
  host.append(root);

  // Otherwise the notebook takes arrows and letters for its own commands.
  root.addEventListener('keydown', event => {
    const forNotebook =
      event.ctrlKey || event.metaKey || event.key === 'Escape' || (event.key === 'Enter' && event.shiftKey);
    if (!forNotebook) {
      event.stopPropagation();
    }
  });

  // Charts are drawn at the width that they are shown at, so the first request waits until that is known.
  const observer = new ResizeObserver(() => {
    const width = main.clientWidth;
    if (width > 0 && width !== store.request.width) {
      requestAnimationFrame(() => store.change({ width }));
    }
  });
  observer.observe(main);
  const unsubscribe = store.subscribe(() => [head, list, detail, log].forEach(part => part.update()));
  return () => {
    observer.disconnect();
    unsubscribe();
  };
}

export default function panel() {
  let store: Store;
  return {
    initialize({ model }: { model: AnyModel<State> }) {
      store = new Store(model);
      return () => store.close();
    },
    render: ({ el: host }: { el: HTMLElement }) => mount(store, host)
  };
}
