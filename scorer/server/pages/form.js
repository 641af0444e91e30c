// A form that asks one route. It shows an answer at full strength only while the form still says
// what was asked, and gives every failure a next step.
//
// The page has #form with a field `key` inside #options, and a section with #status, #result and #curl.

import { byId, quotesIsolated } from "./text.js";

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
// A header holds bytes, and the service compares those of UTF-8.
const asBytes = (text) => Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");

/** A failure that is worded for this page. `field` is the one to correct, if any. */
export class Problem extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

/**
 * `request()` gives the body, or throws a Problem. `show(reply, response)` fills in #result and
 * returns the nodes of #status. `explain(error)` words the service's 400 or 413.
 */
export function connect({ route, action, request, show, explain }) {
  const form = byId("form"), status = byId("status"), result = byId("result");
  const address = new URL(route, location.href).href;
  const again = `press ${action} again`;
  const entered = () => JSON.stringify([...new FormData(form)]);
  let running, outcome;

  async function send(body, key, signal) {
    const headers = key ? { authorization: `Bearer ${asBytes(key)}` } : {};
    const response = await fetch(address, { method: "POST", body, headers, signal }).catch(() => {
      throw new Problem(`The service did not answer. Check that "scorer serve" is running at ${location.origin}, then ${again}.`);
    });
    const reply = await response.json().catch(() => null);
    if (response.ok && reply) return show(reply, response);
    throw refusal(response.status, reply?.error, key);
  }

  function refusal(code, error, key) {
    if (code === 401) {
      const cause = key ? "The service does not accept this API key. Correct it" : "This service needs an API key. Type it in";
      return new Problem(`${cause} and press Enter.`, form.elements.key);
    }
    if (!error?.message) {
      return new Problem(`The reply (HTTP ${code}) did not come whole from scorer. Check the service and any proxy in front of it, then ${again}.`);
    }
    if (code === 400 || code === 413) return new Problem(explain(error));
    return new Problem(code === 429 || code >= 500 ? `${error.message} Wait a moment, then ${again}.` : error.message);
  }

  function showCurl(body, key) {
    const hint = key ? "# First: export SCORER_API_KEY=your-key\n" : "";
    const header = key ? ' -H "Authorization: Bearer $SCORER_API_KEY"' : "";
    byId("curl").replaceChildren(...quotesIsolated(`${hint}curl ${shellQuoted(address)}${header} -d ${shellQuoted(body)}`));
  }

  function render() {
    if (!running && !outcome) return;
    const current = !running && outcome.asked === entered();
    result.classList.toggle("stale", !current);
    result.ariaBusy = Boolean(running);
    if (running) return report("dim", "Waiting for the model…");
    result.hidden = outcome.failed;
    if (current || outcome.failed) return report(current ? (outcome.failed ? "failed" : "") : "dim", ...outcome.summary);
    report("failed", `The form has changed, so the answer below is out of date. Press ${action}.`);
  }

  function report(className, ...nodes) {
    status.className = className;
    status.replaceChildren(...nodes);
  }

  function reveal() {
    const section = status.closest("section");
    // On a narrow screen the section is below the form, and so out of view.
    (section.offsetTop > form.offsetTop ? section : status).scrollIntoView({ block: "nearest" });
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    running?.abort();
    const { signal } = (running = new AbortController());
    const asked = entered(), key = form.elements.key.value.trim();
    render();
    status.scrollIntoView({ block: "nearest" });
    let summary, problem;
    try {
      const body = JSON.stringify(request());
      summary = await send(body, key, signal);
      showCurl(body, key);
    } catch (error) {
      problem = error;
    }
    if (signal.aborted) return;
    running = undefined;
    outcome = { asked, failed: Boolean(problem), summary: summary ?? quotesIsolated(problem.message) };
    render();
    if (asked !== entered()) return; // Someone is typing: leave the focus and the view alone.
    if (problem?.field) {
      if (byId("options").contains(problem.field)) byId("options").open = true;
      problem.field.focus();
    }
    reveal();
  });

  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("input", render);
  addEventListener("pageshow", render);
}
