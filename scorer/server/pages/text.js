// Text and figures as a page shows them. Strings become text nodes, so nothing that a user or the
// model wrote is read as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Right-to-left text would otherwise carry off the figures and punctuation beside it.
export const isolated = (text) => element("bdi", "", text);
export const quotesIsolated = (text) =>
  text.split(/("(?:[^"\\]|\\.)*")/).map((part, index) => (index % 2 ? isolated(part) : part));

const UNSEEN = /(?! )[\p{Z}\p{Cf}\p{Cc}]/gu;

// Where a joiner shapes what is seen: in an emoji, between cursive letters, and beside an Indic virama.
const PICTURE = String.raw`\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}]?`;
const CURSIVE = String.raw`[[\p{L}\p{M}]&&[\p{scx=Arabic}\p{scx=Syriac}\p{scx=Mongolian}\p{scx=Nko}\p{scx=Adlam}]]`;
const VIRAMA = String.raw`[\u094d\u09cd\u0a4d\u0acd\u0b4d\u0bcd\u0c4d\u0ccd\u0d4d\u0dca\u1039\u103a\u17d2]`;
const JOINER = String.raw`[\u200c\u200d]`;
const JOINED = new RegExp(
  String.raw`(?<emoji>${PICTURE}(?:\u200d${PICTURE})+)|\p{RGI_Emoji_Tag_Sequence}` +
    `|(?<=${CURSIVE})${JOINER}(?=${CURSIVE})|(?<=${VIRAMA})${JOINER}|${JOINER}(?=${VIRAMA})`,
  "gv",
);
// Keyboards may leave out the selectors that Unicode's list has.
const isOneEmoji = (text) =>
  /^\p{RGI_Emoji}$/v.test(text.replace(/[\p{Extended_Pictographic}--\p{Emoji_Presentation}](?![\ufe0f\p{Emoji_Modifier}])/gv, "$&\ufe0f"));

/** Replaces what `pattern` finds, except the joiners that join something. */
export function replaceUnseen(text, pattern, replacement) {
  let result = "", position = 0;
  for (const { 0: joined, index, groups } of text.matchAll(JOINED)) {
    if (groups.emoji && !isOneEmoji(joined)) continue;
    result += text.slice(position, index).replace(pattern, replacement) + joined;
    position = index + joined.length;
  }
  return result + text.slice(position).replace(pattern, replacement);
}

const escaped = (text) => replaceUnseen(text, UNSEEN, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

/** The service shows part of a character as `\xNN`, and quoting that doubles the backslash. */
export const bytesUnescaped = (text) => text.replace(/\\(\\x[89a-f][0-9a-f])/g, "$1");

/** In quotes, with all that cannot be seen spelled out. */
export const quoted = (text) => escaped(bytesUnescaped(JSON.stringify(text)));

/** As it is, unless quotes are needed to tell it from a text that looks the same. */
export const named = (text) => isolated(text !== text.trim() || text !== escaped(text) ? quoted(text) : text);

export function percent(share) {
  if (share > 0 && share < 0.0001) return "<0.01%";
  return share < 1 && share > 0.9999 ? ">99.99%" : `${(100 * share).toFixed(2)}%`;
}

export const fixed = (value, digits) => (+value.toFixed(digits) || 0).toFixed(digits); // Never -0.000.
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
