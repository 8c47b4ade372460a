/** Values to pixels and back, as in tfnb/view/charts/scale.py. */

import type { Area, Scale } from './protocol';

function warp({ kind, knee }: Scale, value: number): number {
  const size = Math.abs(value) / knee;
  if (kind === 'symlog') {
    return Math.sign(value) * (size <= 1 ? size : 1 + Math.log(size));
  }
  return kind === 'log' ? Math.log(value) : value;
}

export function fractionOf(scale: Scale, value: number): number {
  const low = warp(scale, scale.low);
  return (warp(scale, value) - low) / (warp(scale, scale.high) - low);
}

export function valueAt(scale: Scale, fraction: number): number {
  const low = warp(scale, scale.low);
  const warped = low + fraction * (warp(scale, scale.high) - low);
  if (scale.kind === 'symlog') {
    const size = Math.abs(warped);
    return scale.knee * Math.sign(warped) * (size <= 1 ? size : Math.exp(size - 1));
  }
  return scale.kind === 'log' ? Math.exp(warped) : warped;
}

export const across = (area: Area, value: number): number =>
  area.left + area.width * fractionOf(area.x, value);
export const down = (area: Area, value: number): number =>
  area.top + area.height * (1 - fractionOf(area.y, value));
export const xAt = (area: Area, pixel: number): number => valueAt(area.x, (pixel - area.left) / area.width);
export const yAt = (area: Area, pixel: number): number =>
  valueAt(area.y, 1 - (pixel - area.top) / area.height);

/** `value` with enough digits to tell it from one that is `gap` away. */
export function precise(value: number, gap: number): string {
  if (Math.abs(value) < gap * 1e-9) {
    return '0';
  }
  const digits = gap > 0 ? Math.ceil(Math.log10(Math.abs(value) / gap)) + 2 : 7;
  const rounded = Number(value.toPrecision(Math.min(Math.max(digits, 3), 17)));
  const plain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e9);
  return (plain ? String(rounded) : rounded.toExponential().replace('e+', 'e')).replaceAll('-', '−');
}
