/** What the reader has asked for and what the kernel has sent. All views of one panel share it. */

import type { AnyModel } from '@anywidget/types';
import { Connection, type Receiver } from './connection';
import type { Detail, Encoded, Frame, Parts, Request, SeriesSettings, State } from './protocol';

const UNTOUCHED: SeriesSettings = {
  tab: null,
  scale: null,
  zoom: null,
  steps: null,
  hide_outliers: false,
  overlay: null,
  smoothing: null,
  axes: null,
  origin: [],
  jump: null,
  image: 0,
  pixel_range: 'auto',
  crop: null
};
const CACHED_DETAILS = 32;
const SETTLE_MS = 120;

export class Store implements Receiver {
  request: Request = {
    ...UNTOUCHED,
    series: null,
    tick: null,
    width: null,
    filter: '',
    rows: null,
    bins: null,
    search: '',
    log_tick: null
  };
  readonly parts: Parts = {};
  readonly faults = new Map<string, string>();
  waiting = false;

  private readonly encoded: Encoded = {};
  private readonly details = new Map<string, Detail>();
  private readonly settings = new Map<string, Partial<SeriesSettings>>();
  private readonly listeners = new Set<() => void>();
  private readonly connection: Connection;
  private settling = 0;
  private carried: number | undefined;

  constructor(model: AnyModel<State>) {
    this.connection = new Connection(model, this);
  }

  /** The selected series; while that is on its way, the one before. */
  get detail(): Detail | null {
    return this.details.get(this.request.series ?? '') ?? this.parts.detail ?? null;
  }

  /** Which of the detail's frames the scrubber is at. */
  get position(): number {
    const frames = this.detail?.frames ?? [];
    const { tick } = this.request;
    return Math.max(tick === null ? frames.length - 1 : frames.findLastIndex(frame => frame[1] <= tick), 0);
  }

  get frame(): Frame | undefined {
    return this.detail?.frames[this.position];
  }

  get pending(): boolean {
    return this.connection.pending;
  }

  /** Whether the reader has asked for anything but what the panel opened on. */
  get touched(): boolean {
    const { series, bins, filter, search } = this.request;
    return series !== null || bins !== null || filter !== '' || search !== '';
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    listener();
    return () => this.listeners.delete(listener);
  }

  change(patch: Partial<Request>): void {
    this.request = { ...this.request, ...patch };
    this.connection.ask();
    this.notify();
  }

  /** Change the settings of the series on show, which from now on stays on show. */
  adjust(patch: Partial<SeriesSettings>): void {
    const series = this.request.series ?? this.detail?.name;
    if (series !== undefined) {
      this.settings.set(series, { ...this.settings.get(series), ...patch });
      this.change({ ...patch, series });
    }
  }

  reset(): void {
    this.request.bins = null;
    this.adjust({ ...UNTOUCHED, tab: this.request.tab });
  }

  /** Show a series at `tick`; by default, at the step that is on show. */
  select(series: string, tick?: number): void {
    this.carried =
      tick === undefined && this.request.tick !== null ? (this.carried ?? this.frame?.[0]) : undefined;
    const place = { series, tick: tick ?? this.request.tick, log_tick: null };
    this.change({ ...UNTOUCHED, ...this.settings.get(series), ...place });
  }

  /** Move the scrubber to a frame. At the newest print it follows the run again. */
  scrub(position: number): void {
    const frames = this.detail?.frames ?? [];
    const frame = frames[Math.min(Math.max(position, 0), frames.length - 1)];
    this.seek(frame === frames.at(-1) && this.request.steps === null ? null : frame[1]);
  }

  seek(tick: number | null): void {
    const series = this.request.series ?? this.detail?.name ?? null;
    this.request = { ...this.request, series, tick, log_tick: null };
    this.carried = undefined;
    clearTimeout(this.settling);
    if (this.detail?.tab === 'chart') {
      // A chart has every frame already. Only the log may need more, once the scrubber is at rest.
      this.settling = setTimeout(() => this.connection.ask(), SETTLE_MS);
    } else {
      this.connection.ask();
    }
    this.notify();
  }

  receive(parts: Encoded): void {
    for (const [name, json] of Object.entries(parts) as [keyof Parts, string][]) {
      if (json !== this.encoded[name]) {
        this.encoded[name] = json;
        this.decode(name, json);
      }
    }
    this.keepStep();
    this.open();
    this.notify();
  }

  setWaiting(waiting: boolean): void {
    this.waiting = waiting;
    if (waiting) {
      this.notify();
    }
  }

  close(): void {
    clearTimeout(this.settling);
    this.connection.close();
  }

  /** Go to the print that the kernel suggests, unless the reader has already chosen. */
  private open(): void {
    const { series, tick, width } = this.request;
    const opening = this.parts.head?.opening ?? null;
    if (opening !== null && series === null && tick === null) {
      this.request = { ...this.request, tick: opening };
      // Without a width, the first request is still to come.
      if (width !== null) {
        this.connection.ask();
      }
    }
  }

  /** A series that is printed later in each step than the one before it would otherwise open a step early. */
  private keepStep(): void {
    const { detail, position, carried } = this;
    if (carried !== undefined && detail?.name === this.request.series && this.parts.detail === detail) {
      const same = detail.frames.slice(position, position + 2).find(([x]) => x === carried);
      this.carried = undefined;
      if (same && same[1] !== this.request.tick) {
        this.seek(same[1]);
      }
    }
  }

  private decode(name: keyof Parts, json: string): void {
    const part = JSON.parse(json) as { fault?: string } | null;
    if (part?.fault !== undefined) {
      this.faults.set(name, part.fault);
      return;
    }
    this.faults.delete(name);
    Object.assign(this.parts, { [name]: part });
    const arrived = name === 'spares' ? this.parts.spares : name === 'detail' ? [this.parts.detail] : [];
    for (const detail of arrived?.filter(each => !!each) ?? []) {
      this.details.delete(detail.name);
      this.details.set(detail.name, detail);
    }
    for (const oldest of [...this.details.keys()].slice(0, -CACHED_DETAILS)) {
      this.details.delete(oldest);
    }
  }

  private notify(): void {
    this.listeners.forEach(listener => listener());
  }
}
