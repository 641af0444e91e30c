import { connect, Problem } from "./form.js";
import { byId, bytesUnescaped, counted, element, fixed, isolated, named, percent, quoted, quotesIsolated } from "./text.js";

const form = byId("form");
const fields = form.elements;
const isChat = () => fields.kind.value === "chat";
let remarks = []; // About the text of the last request.

// The service speaks of its request's fields. The page has labels in their place.
const LABELS = {
  prompt: "The prompt",
  messages: "The chat",
  candidates: "The list of candidates",
  separator: '"Separator"',
  normalize: '"Divide by length"',
  eos: '"The answer ends after the candidate"',
};
const REWORDED = {
  no_chat_template: 'This model has no chat template. Choose "Raw text".',
};
const NEXT_STEPS = {
  context_length_exceeded: "", // The service names one.
  body_too_large: "Shorten the text, or use a smaller picture.",
  indistinct_candidates: "Keep only one of them.",
  too_many_candidates: "Remove some.",
  too_many_candidate_tokens: "Remove or shorten some.",
};
const inPageTerms = ({ code, message }) =>
  REWORDED[code] ?? bytesUnescaped(message).replace(/"(?:[^"\\]|\\.)*"|`(\w+)[^`]*`/g, (whole, name) => LABELS[name] ?? whole);

function explain(error) {
  const next = error.code in REWORDED ? "" : NEXT_STEPS[error.code] ?? "Change that, and press Score again.";
  return `${inPageTerms(error)} ${next}`.trimEnd();
}

/** A space before a word belongs to its token, so it stays. One after it is a slip that nobody sees. */
function candidates() {
  const lines = fields.candidates.value.split("\n").filter((line) => line.trim());
  if (!lines.length) throw new Problem("There are no candidates. Type at least one, and press Score again.", fields.candidates);
  const padded = lines.filter((line) => line !== line.trimEnd());
  if (padded.length) remarks.push(`Scored without the space at the end: ${padded.slice(0, 10).map(quoted).join(", ")}.`);
  return lines.map((line) => line.trimEnd());
}

function request() {
  const body = {};
  remarks = [];
  if (isChat()) {
    const turns = { system: fields.system.value, user: fields.prompt.value, assistant: fields.prefill.value };
    const detail = fields.detail.checked ? "high" : "low";
    const shown = [...byId("pictures").querySelectorAll("img")].map(({ src }) => ({ type: "image_url", image_url: { url: src, detail } }));
    if (shown.length) turns.user = [...shown, { type: "text", text: turns.user }];
    body.messages = Object.entries(turns)
      .filter(([role, content]) => content || role === "user")
      .map(([role, content]) => ({ role, content }));
  } else {
    body.prompt = fields.prompt.value;
  }
  if (/\n\s*$/.test((isChat() ? fields.prefill : fields.prompt).value.slice(-100))) {
    remarks.push("The text ends in a line break, so the candidates were scored at the start of a new line.");
  }
  body.candidates = candidates();
  if (fields.separator.value !== "auto") body.separator = fields.separator.value;
  if (fields.normalize.value !== "none") body.normalize = fields.normalize.value;
  if (fields.eos.checked) body.eos = true;
  return { ...body, top_logprobs: 8 };
}

const token = (entry, note) => element("code", "token", isolated(quoted(entry.token)), " ", element("span", "dim", note));

function bar(entry) {
  const fill = element("div", "");
  fill.style.width = `${100 * entry.probability}%`;
  return element("li", "",
    element("div", "name", element("span", "", named(entry.candidate)), element("b", "", percent(entry.probability))),
    element("div", "track", fill),
    ...entry.tokens.map((t) => token(t, fixed(t.logprob, 3))));
}

function show(score, response) {
  const timing = response.headers.get("server-timing") ?? "";
  const stages = [...timing.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, name, ms]) => `${name} ${fixed(+ms, 1)} ms`);
  const distinct = new Map(score.candidates.map((entry) => [entry.candidate, entry]));
  const warnings = [...remarks, ...score.warnings.map(inPageTerms)];
  byId("model").textContent = score.model;
  byId("warnings").replaceChildren(...warnings.map((text) => element("li", "", "Warning: ", ...quotesIsolated(text))));
  byId("bars").replaceChildren(...[...distinct.values()].map(bar));
  byId("top").replaceChildren(...score.top_logprobs.map((t) => token(t, percent(Math.exp(t.logprob)))));
  byId("cost").textContent = `${counted(score.usage.computed_tokens, "token")} computed, ${score.usage.cached_tokens} cached; ${stages.join(", ")}`;
  return ["Choice: ", named(score.choice), `. The candidates hold ${percent(score.candidate_mass)} of the model's probability.`];
}

function showKind() {
  for (const label of form.querySelectorAll(".chat")) label.hidden = !isChat();
  byId("prompt-label").textContent = isChat() ? "User message" : "Prompt";
  byId("pictures").hidden = !isChat();
}

/** A picture belongs to the user's message, so it turns the form to a chat. */
function addPicture(file) {
  const reader = new FileReader();
  const changed = () => ["change", "input"].forEach((name) => form.dispatchEvent(new Event(name)));
  reader.onload = () => {
    const image = Object.assign(element("img", ""), { src: reader.result, alt: file.name });
    const remove = Object.assign(element("button", "", "Remove"), { type: "button" });
    // It makes an earlier answer out of date, as any other field would.
    const field = Object.assign(element("input", ""), { type: "hidden", name: "picture", value: Math.random() });
    const figure = element("figure", "", image, remove, field);
    remove.onclick = () => (figure.remove(), changed());
    byId("pictures").append(figure);
    fields.kind.value = "chat";
    changed();
  };
  reader.readAsDataURL(file);
}

function takePictures(event, source) {
  const files = [...source.files].filter((file) => file.type.startsWith("image/"));
  // A spreadsheet offers copied cells both as text and as a picture.
  if (!files.length || (event.type === "paste" && source.types.includes("text/plain"))) return;
  event.preventDefault();
  files.forEach(addPicture);
}

addEventListener("paste", (event) => takePictures(event, event.clipboardData));
addEventListener("drop", (event) => takePictures(event, event.dataTransfer));
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
byId("chooser").addEventListener("change", (event) => (takePictures(event, event.target), (event.target.value = "")));
form.addEventListener("change", showKind);
addEventListener("pageshow", showKind);
connect({ route: "v1/score", action: "Score", request, show, explain });
