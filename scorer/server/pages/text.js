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

/** The service shows part of a character as `\xNN`, and quoting that doubles the backslash. */
export const bytesUnescaped = (text) => text.replace(/\\(\\x[89a-f][0-9a-f])/g, "$1");

/** In quotes, with all that cannot be seen spelled out. */
export const quoted = (text) =>
  bytesUnescaped(JSON.stringify(text)).replace(UNSEEN, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

/** As it is, unless quotes are needed to tell it from a text that looks the same. */
export const named = (text) => isolated(text !== text.trim() || text.search(UNSEEN) >= 0 ? quoted(text) : text);

export function percent(share) {
  if (share > 0 && share < 0.0001) return "<0.01%";
  return share < 1 && share > 0.9999 ? ">99.99%" : `${(100 * share).toFixed(2)}%`;
}

export const fixed = (value, digits) => (+value.toFixed(digits) || 0).toFixed(digits); // Never -0.000.
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
