/** How marks look in a cell's editor: a sign in the gutter, a tint, and a message at the end of the line. */

import { Compartment, type Extension, RangeSet, StateEffect, StateField, type Text } from '@codemirror/state';
import { Decoration, EditorView, GutterMarker, gutter, WidgetType } from '@codemirror/view';

import { SEVERITIES, type Severity } from './output';

export interface LineMark {
  line: number;
  severity: Severity;
  message: string;
}

const SIGNS: Record<Severity, string> = { failure: '✗', caller: '↳', notice: '⚠' };
const SHOWN_CHARACTERS = 140;
const compartment = new Compartment();

/** Replace an editor's marks. With none, nothing of tfnb is left in it, not even an empty gutter. */
export function decorate(view: EditorView, marks: readonly LineMark[]): void {
  const extension = marks.length > 0 ? marksExtension(view.state.doc, marks) : [];
  if (compartment.get(view.state) !== undefined) {
    view.dispatch({ effects: compartment.reconfigure(extension) });
  } else if (marks.length > 0) {
    view.dispatch({ effects: StateEffect.appendConfig.of(compartment.of(extension)) });
  }
}

function marksExtension(doc: Text, marks: readonly LineMark[]): Extension {
  const remarks = [...new Set(marks.map(mark => mark.line))]
    .filter(index => index < doc.lines)
    .map(index => ({ line: doc.line(index + 1), ...summary(marks.filter(mark => mark.line === index)) }));
  const decorations = remarks.flatMap(({ line, severity, messages }) => [
    Decoration.line({ class: `tfnb-mark-line tfnb-mod-${severity}` }).range(line.from),
    Decoration.widget({ widget: new Message(messages), side: 1 }).range(line.to)
  ]);
  const signs = remarks.map(({ line, severity, messages }) => new Sign(severity, messages).range(line.from));
  // An edit is followed by new marks. This only keeps the old ones inside the text until then.
  const field = StateField.define({
    create: () => ({ decorations: Decoration.set(decorations, true), signs: RangeSet.of(signs, true) }),
    update: (old, { changes }) => ({ decorations: old.decorations.map(changes), signs: old.signs.map(changes) })
  });
  return [
    field,
    EditorView.decorations.from(field, value => value.decorations),
    gutter({ class: 'tfnb-mark-gutter', markers: view => view.state.field(field, false)?.signs ?? [] })
  ];
}

/** Several marks on one line look like the most severe of them. */
function summary(marks: LineMark[]): { severity: Severity; messages: string[] } {
  marks.sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  return { severity: marks[0].severity, messages: [...new Set(marks.map(mark => mark.message))] };
}

function span(className: string, text: string, messages: string[]): HTMLElement {
  return Object.assign(document.createElement('span'), { className, textContent: text, title: messages.join('\n') });
}

class Message extends WidgetType {
  constructor(private readonly messages: string[]) {
    super();
  }

  override eq(other: Message): boolean {
    return other.messages.join('\n') === this.messages.join('\n');
  }

  toDOM(): HTMLElement {
    const [first, ...others] = this.messages;
    const text = first.length > SHOWN_CHARACTERS ? `${first.slice(0, SHOWN_CHARACTERS - 1)}…` : first;
    return span('tfnb-mark-message', others.length > 0 ? `${text} (+${others.length})` : text, this.messages);
  }
}

class Sign extends GutterMarker {
  constructor(
    private readonly severity: Severity,
    private readonly messages: string[]
  ) {
    super();
  }

  override toDOM(): HTMLElement {
    return span(`tfnb-mark-sign tfnb-mod-${this.severity}`, SIGNS[this.severity], this.messages);
  }
}
