// Calls to the public HTTP API, and the token that goes with them.

const SERVICE = "tonari.v1.SearchService";
const TOKEN = "tonari-token";
const TIMEOUT_MS = 30_000;
export const MAX_SETS = 200;

/** The folder that the page was served from, so that a proxy may add a prefix. */
export const base = new URL(".", location.href).href;
export const urlOf = (rpc) => `${base}${SERVICE}/${rpc}`;

// It stays in this tab, and never enters a URL.
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (text) => sessionStorage.setItem(TOKEN, text),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** `code` is Connect's, or "gone" where no Tonari server answered. */
export class CallError extends Error {
  constructor(code, message, reason = "") {
    super(message);
    Object.assign(this, { code, reason });
  }
}

export async function call(rpc, request = {}) {
  const headers = { "content-type": "application/json", "connect-timeout-ms": TIMEOUT_MS };
  if (token.get()) headers.authorization = `Bearer ${token.get()}`;
  const signal = AbortSignal.timeout(TIMEOUT_MS + 2_000);
  let response, reply;
  try {
    const body = JSON.stringify(request);
    response = await fetch(urlOf(rpc), { method: "POST", headers, body, signal });
    reply = await response.json();
  } catch {
    throw new CallError("gone", "The server does not answer.");
  }
  if (response.ok) return reply;
  if (!reply?.details) throw new CallError("gone", `A proxy answered ${response.status}.`);
  throw new CallError(reply.code, reply.message, reply.details[0]?.debug?.reason);
}

// For each index, its log's position after our last write. Any replica then shows that write.
const written = new Map();

/** One index, as a screen sees it. */
export class Index {
  /** It is of no use until `refresh` has described it. */
  constructor(name, mayWrite) {
    Object.assign(this, { name, mayWrite });
  }

  async refresh() {
    this.info = (await this.call("GetInfo")).info;
    // A Map, because an attribute may be called "constructor".
    this.types = new Map(Object.entries(this.info.attributes ?? {}).sort());
    const isTitle = ([name, type]) => type === "text" && /^(title|name|label)$/i.test(name);
    /** The attributes that say in words what an item is. The first is shown beside its key. */
    this.titleNames = [...this.types].filter(isTitle).map(([name]) => name);
    this.title = this.titleNames[0];
    this.takesWords = Boolean(this.info.keywords?.length || this.info.model);
    this.onRefresh?.();
  }

  /** What a screen's controls are made from. A rebuild can change it while the screen is open. */
  get shape() {
    return JSON.stringify([[...this.types], this.info.metric, this.info.live, this.takesWords]);
  }

  async call(rpc, request = {}) {
    const minPosition = written.get(this.name);
    const reply = await call(rpc, { index: this.name, minPosition, ...request });
    if (/^(UpdateAttributes|DeleteItems)$/.test(rpc)) written.set(this.name, reply.position);
    return reply;
  }

  /** `rpc` is MostSimilar or Recommend. */
  async search([rpc, request]) {
    const start = performance.now();
    const { result } = await this.call(rpc, request);
    const items = (result.neighbors ?? []).map((it) => ({
      ...it,
      key: it.key ?? "",
      score: it.preciseScore ?? it.score ?? 0,
      attributes: readAttributes(it.attributes),
    }));
    return { ...result, items, milliseconds: roundTrip(rpc, start) };
  }

  /** A user's keys, oldest first. */
  async history(user) {
    return (await this.call("GetHistory", { user })).keys ?? [];
  }

  async findKeys(prefix, limit, users = false) {
    if (users && !this.info.users && !this.info.histories) return [];
    return (await this.call("FindKeys", { prefix, limit, users })).keys ?? [];
  }

  /** Pairs of a key and its titles, for the items that best match what was typed. */
  async findItems(text, limit) {
    const ask = () => this.call("FindItems", { text, attributes: this.titleNames, limit });
    const { keys = [] } = await ask().catch((error) => {
      if (error.code !== "invalid_argument") throw error;
      // A rebuild may have changed the attributes.
      return this.refresh().then(ask);
    });
    const attributes = this.titleNames;
    if (!attributes.length || !keys.length) return keys.map((key) => [key]);
    // An item may have been deleted meanwhile.
    const found = await this.attributes(keys, attributes).catch(() => []);
    const titles = (values) => new Set(attributes.map((it) => values?.get(it)).filter(Boolean));
    return keys.map((key, at) => [key, [...titles(found[at])].join(" · ")]);
  }

  /** The size of each key set whose name starts so, or of `MAX_SETS` of them. */
  async setSizes(prefix) {
    return (await this.call("ListSets", { prefix, limit: MAX_SETS })).sizes ?? {};
  }

  /** The canonical key of each key or alias, or null for an unknown one. */
  async resolve(keys) {
    const found = await this.call("GetVectors", { keys, keysOnly: true });
    const known = (found.keys ?? []).values();
    return (found.rows ?? []).map((row) => (Number(row) < 0 ? null : known.next().value));
  }

  /** The unit vector of each known key, or its point under a distance, by its canonical key. */
  async vectors(keys, users = false) {
    const found = await this.call("GetVectors", { keys, users });
    const { keys: known = [], unitVectors = "", vectors, dimensions: size } = found;
    const bytes = Uint8Array.from(atob(vectors ?? unitVectors), (it) => it.charCodeAt(0));
    const values = new Float32Array(bytes.buffer);
    return new Map(known.map((key, at) => [key, values.subarray(at * size, (at + 1) * size)]));
  }

  async attributes(keys, names) {
    const { items = [] } = await this.call("GetAttributes", { keys, names });
    return items.map((it) => readAttributes(it.values));
  }

  /** The title of each of these keys that is known and has one. */
  async titles(keys) {
    if (!this.title || !keys.length) return new Map();
    const resolved = await this.resolve(keys);
    const known = keys.filter((_, at) => resolved[at] !== null);
    const found = await this.attributes(known, [this.title]);
    return new Map(known.map((key, at) => [key, found[at].get(this.title)]));
  }
}

// The browser would stop timing after 250 calls.
performance.addEventListener("resourcetimingbufferfull", () => performance.clearResourceTimings());

/** The browser's own timing leaves out what the page was busy with meanwhile. */
function roundTrip(rpc, start) {
  const entries = performance.getEntriesByName(urlOf(rpc));
  const entry = entries.find((it) => it.startTime >= start);
  return entry ? entry.responseEnd - entry.requestStart : performance.now() - start;
}

function readAttributes(values = {}) {
  const read = ({ text, integer, number, boolean, tags }) =>
    tags ? (tags.values ?? []) : integer ? Number(integer) : (text ?? number ?? boolean ?? null);
  return new Map(Object.entries(values).map(([name, value]) => [name, read(value)]));
}
