import { connect, Problem } from "./form.js";
import { byId, counted, element, percent, replaceUnseen } from "./text.js";

const fields = byId("form").elements;
let sent; // The service counts code points, where a string's indices count UTF-16 units.

function request() {
  const text = fields.text.value;
  if (!text) throw new Problem("There is no text. Paste one, and press Check again.", fields.text);
  sent = Array.from(text);
  return { text, source: fields.source.value };
}

/** A mark around invisible characters would be empty, so tags are spelled and the rest dotted. */
const visible = (text) =>
  replaceUnseen(text, /\p{Cf}/gu, (unseen) =>
    /[\u{e0020}-\u{e007e}]/u.test(unseen) ? String.fromCodePoint(unseen.codePointAt(0) - 0xe0000) : "·");

function marked(spans) {
  const part = (start, end) => sent.slice(start, end).join("");
  const nodes = document.createDocumentFragment();
  let position = 0;
  for (const [index, { start, end, probability }] of spans.entries()) {
    const mark = element("mark", "", visible(part(start, end)));
    Object.assign(mark, { id: `passage-${index + 1}`, title: percent(probability), tabIndex: -1 });
    nodes.append(part(position, start), mark);
    position = end;
  }
  nodes.append(part(position));
  return nodes;
}

const linkTo = (mark, index) =>
  Object.assign(element("a", "token", `Go to passage ${index + 1} (${mark.title})`), { href: `#${mark.id}` });

function show(result) {
  byId("model").textContent = result.model;
  byId("warnings").replaceChildren(...result.warnings.map(({ message }) => element("li", "", `Warning: ${message}`)));
  byId("marked").replaceChildren(marked(result.spans));
  byId("passages").replaceChildren(...Array.from(byId("marked").children, linkTo));
  const verdict = result.flagged ? `Flagged: ${counted(result.spans.length, "passage")}.` : "Not flagged.";
  return [element("b", "", verdict), ` The ${result.method} gives ${percent(result.probability)}, and the threshold is ${percent(result.threshold)}.`];
}

const explain = ({ code, message }) => (code === "body_too_large" ? `${message} Shorten the text.` : message);

connect({ route: "v1/guard", action: "Check", request, show, explain });
