/** What the panel's two halves say to each other. The kernel's side is in tfnb/view/panel/. */

export type Tab = 'chart' | 'values' | 'images';
export type ScaleKind = 'linear' | 'log' | 'symlog';
export type Jump = 'nan' | 'min' | 'max';
export type Pair = [number, number];

/** The settings that each series has for itself. Where one is null, the kernel chooses. */
export interface SeriesSettings {
  tab: Tab | null;
  scale: ScaleKind | null;
  zoom: Pair | null;
  steps: Pair | null;
  hide_outliers: boolean;
  overlay: string | null;
  smoothing: number | null;
  axes: Pair | null;
  origin: number[];
  jump: Jump | null;
  image: number;
  pixel_range: string;
  crop: Pair | null;
}

export interface Request extends SeriesSettings {
  series: string | null;
  /** The scrubber's place among all of the run's prints; null follows the newest. */
  tick: number | null;
  width: number | null;
  filter: string;
  rows: number | null;
  bins: number | null;
  search: string;
  log_tick: number | null;
}

export interface Head {
  html: string;
  /** The tick of each print that the first-NaN card points to, by its index. */
  ticks: Record<string, number>;
  /** The tick to open at, where the newest print has nothing to show. */
  opening: number | null;
}

export type Row = [name: string, signature: string, sparkline: string, badge: string, level: string];

export interface Listing {
  rows: Row[];
  total: number;
  matching: number;
  plottable: boolean;
  filter: string;
}

export interface Log {
  /** A tick of -1 stands for lines that were left out. */
  lines: [tick: number, text: string][];
  before: number;
  after: number;
  kept: number;
  search: string;
}

export interface Scale {
  low: number;
  high: number;
  kind: ScaleKind;
  knee: number;
}

/** A box in the SVG's pixels. */
export interface Area {
  left: number;
  top: number;
  width: number;
  height: number;
  x: Scale;
  y: Scale;
}

export interface Bars {
  low: number;
  high: number;
  counts: number[];
  exact: boolean;
  labels: string[];
  overlay: number[];
  gain: number;
  top: number;
  marks: string[];
  notes: string[];
}

/** Its arrays have an item for each frame. */
export interface Chart {
  svg: string;
  width: number;
  kind: 'curve' | 'histogram' | 'whole' | 'categories';
  scale: ScaleKind;
  bins: number;
  smoothing: number;
  time: Area | null;
  counts: Area | null;
  upright: boolean;
  bars: (Bars | null)[];
  points: (number | null)[];
  remarks: string[];
}

export interface Values {
  shape: number[];
  axes: Pair | null;
  origin: number[];
  rows: number[];
  columns: number[];
  cells: [text: string, shade: number | 'nan' | 'inf'][][];
  focus: Pair | null;
  /** The origins of the pages above, below, to the left and to the right. */
  moves: (number[] | null)[];
  jumps: Jump[];
  has_nan: boolean;
}

export interface Images {
  html: string;
  count: number;
  selected: number;
  crop: Pair;
  largest_crop: number;
  ranges: Record<string, string>;
}

/** A print that the scrubber stops at. `facts` are separated by tabs. */
export type Frame = [x: number, tick: number, signature: string, facts: string, nonfinite: string];

export interface Detail {
  name: string;
  source: string;
  prints: string;
  unit: 'step' | 'print';
  frames: Frame[];
  scalar: boolean;
  tabs: Tab[];
  tab: Tab | null;
  /** If not, the kernel has yet to count some of the prints. */
  complete: boolean;
  chart?: Chart;
  values?: Values;
  images?: Images;
  remark?: string;
  problem?: string;
}

export interface Parts {
  head?: Head;
  listing?: Listing;
  log?: Log;
  detail?: Detail | null;
  spares?: Detail[];
}

/** Parts as they travel: each in JSON, which is `{"fault": …}` if the kernel could not build it. */
export type Encoded = Partial<Record<keyof Parts, string>>;

export interface Update {
  parts: Encoded;
  answered: string | null;
  /** In how many seconds to ask again, if the kernel ran out of time. */
  resume: number | null;
}

export interface State {
  snapshot: Encoded;
  address: string;
}
