// Talking to the station, and its token.
import { $ } from "./dom.js";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A header holds bytes, so a token or a name in any script goes as UTF-8. */
const asBytes = text => String.fromCharCode(...new TextEncoder().encode(text.replace(/\p{Cc}/gu, "")));

/** `query` is an object or a list of pairs. A failure throws a message for the operator. */
export async function call(path, { query = {}, method = "GET", body, timeoutMs = 30_000 } = {}) {
  const token = sessionStorage.token;
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    method,
    body: JSON.stringify(body),
    headers: {
      "Content-Type": "application/json",
      "X-Name": asBytes((sessionStorage.operator ?? "").replaceAll("%", "%25")),
      ...token && { Authorization: asBytes(`Bearer ${token}`) },
    },
    cache: "no-store",
    signal: timeoutMs ? AbortSignal.timeout(timeoutMs) : null,
  }).catch(() => {
    throw new Error("the station does not answer");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (token === sessionStorage.token) askForToken(token ? "That token is wrong." : "");
    throw new Refusal(401, token ? "the token is wrong" : "enter the token");
  }
  const { detail } = await response.json().catch(() => ({ detail: `status ${response.status}` }));
  throw new Refusal(response.status, detail[0]?.msg?.replace("Value error, ", "") ?? detail);
}

export const callJson = async (...request) => (await call(...request)).json();

/** A URL for a picture or a download, which needs the token. The caller revokes it. */
export const callForUrl = async (...request) => URL.createObjectURL(await (await call(...request)).blob());

function askForToken(problem) {
  $("login-problem").textContent = problem;
  if (!$("login").open) $("login").showModal();
}

$("login-form").onsubmit = event => {
  event.preventDefault();
  sessionStorage.token = $("token").value.replace(/\p{Cc}/gu, "").trim();
  event.target.reset();
  $("login").close();
};
