/** The images tab. The kernel makes the pictures; this adds their controls. */

import { type Component, chooser, el, labelled, numeric, setOptions, setValue, whenChanged } from './dom';
import type { Images, Pair, Request } from './protocol';
import type { Store } from './store';

export function imagesView(store: Store): Component {
  const range = chooser(key => store.adjust({ pixel_range: key }));
  const index = numeric({ min: 0 }, image => store.adjust({ image }));
  const indexLabel = labelled('Image', index);
  const crop = () => store.request.crop ?? store.detail?.images?.crop ?? [1, 1];
  const size = numeric({ type: 'range', min: 1 }, side => store.adjust({ crop: [side, side] }));
  const sides = ['Crop height', 'Crop width'].map((label, n) =>
    numeric({ min: 1, max: 99999, 'aria-label': label }, side =>
      store.adjust({ crop: crop().with(n, side) as Pair })
    )
  );
  const cropGroup = el('span', { class: 'tfnb-group' }, labelled('Crop size', size), sides[0], '×', sides[1]);
  const controls = el('div', { class: 'tfnb-controls' }, labelled('Range', range), indexLabel, cropGroup);
  const pictures = el('div', { class: 'tfnb-pictures' });
  const node = el('div', {}, controls, pictures);

  pictures.addEventListener('click', ({ target }) => {
    const tile = (target as Element).closest<HTMLElement>('[data-tfnb-image]');
    if (tile) {
      store.adjust({ image: Number(tile.dataset.tfnbImage) });
    }
  });

  const showPictures = whenChanged((html: string) => (pictures.innerHTML = html)); // The kernel has escaped it.
  const showControls = whenChanged((images: Images, request: Request) => {
    setOptions(range, Object.entries(images.ranges), request.pixel_range);
    indexLabel.hidden = images.count < 2;
    index.max = String(images.count - 1);
    size.max = String(images.largest_crop);
    setValue(index, images.selected);
    setValue(size, Math.min(...crop()));
    sides.forEach((side, n) => setValue(side, crop()[n]));
  });

  const update = () => {
    const images = store.detail?.images;
    node.hidden = !images;
    if (images) {
      showPictures(images.html);
      showControls(images, store.request);
    }
  };
  return { node, update };
}
