// An app that implements the `routed-app` world. docs/other-languages.md says how to build it.

import { write as log } from "sillo:host/log@0.1.0";
import { app as appState } from "sillo:host/state@0.1.0";
import { getEnvironment } from "wasi:cli/environment@0.2.0";

/** @import { Broken, Reader } from "sillo:host/bodies@0.1.0" */
/** @import { Body, Call, Error as HttpError, Response } from "sillo:host/http@0.1.0" */

const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** An error whose status and detail are sent to the client. */
class ClientError extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {unknown} value */
const toJson = (value) => encoder.encode(JSON.stringify(value));

/**
 * @param {Uint8Array | undefined} bytes
 * @returns {unknown}
 */
const fromJson = (bytes) => bytes && JSON.parse(decoder.decode(bytes));

/**
 * Disposes of `resource` after `use`. The host limits an instance's handles, and the garbage
 * collector may never free one.
 * @template {Disposable} R
 * @template T
 * @param {R} resource
 * @param {(resource: R) => T} use
 */
function using(resource, use) {
  try {
    return use(resource);
  } finally {
    resource[Symbol.dispose]();
  }
}

function chooseGreeting() {
  const greeting = new Map(getEnvironment()).get("GREETING") ?? "Hello";
  if (!greeting) throw new Error("GREETING is empty");
  using(appState(), (store) => store.set("greeting", toJson(greeting), undefined));
}

function reportVisits() {
  const visits = using(appState(), (store) => fromJson(store.get("visits")) ?? 0);
  log("info", "goodbye", [["visits", String(visits)]]);
}

/** @param {Call} call */
function greet({ params: [name] = [] }) {
  return using(appState(), (store) => {
    const greeting = fromJson(store.get("greeting"));
    const visits = Number(store.increment("visits", 1n, undefined));
    return jsonResponse({ message: `${greeting}, ${name}!`, visits });
  });
}

/** @param {Call} call */
function countWords({ body }) {
  const words = readText(body).match(/\S+/g);
  if (!words) throw new ClientError(422, "the body has no words");
  return jsonResponse({ words: words.length });
}

/**
 * A small body arrives with the call, and a large one as a stream.
 * @param {Body} body
 */
function readText(body) {
  switch (body.tag) {
    case "empty":
      return "";
    case "bytes":
      return decoder.decode(body.val);
    case "streamed":
      return using(body.val, readStream);
  }
}

/** @param {Reader} reader */
function readStream(reader) {
  const decoder = new TextDecoder();
  for (let text = ""; ; ) {
    let chunk;
    try {
      chunk = reader.read();
    } catch (error) {
      const { status, reason } = /** @type {{ payload: Broken }} */ (error).payload;
      throw new ClientError(status, reason);
    }
    if (chunk.tag === "end") return text + decoder.decode();
    if (chunk.tag === "data") text += decoder.decode(chunk.val, { stream: true });
    else using(chunk.val, (pollable) => pollable.block());
  }
}

/**
 * @param {unknown} value
 * @returns {Response}
 */
function jsonResponse(value) {
  return {
    status: 200,
    headers: [["content-type", encoder.encode("application/json")]],
    body: { tag: "bytes", val: toJson(value) },
  };
}

/**
 * An export returns its WIT error by throwing it as a `payload`. Any other exception would be a
 * trap, and its message would be lost.
 * @param {string | HttpError} payload
 */
const witError = (payload) => Object.assign(new Error(), { payload });

/**
 * An import throws its WIT error in the same way, in an object that fails `instanceof Error`.
 * @param {unknown} error
 */
function describeError(error) {
  const { payload } = Object(error);
  if (payload === undefined) return String(error);
  return JSON.stringify(payload, (_, value) => (typeof value === "bigint" ? String(value) : value));
}

/** @param {() => void} hook */
function runHook(hook) {
  try {
    hook();
  } catch (error) {
    throw witError(describeError(error));
  }
}

// The host passes back the ids in the manifest, which here are indexes into these lists.
const STARTUP = [chooseGreeting];
const SHUTDOWN = [reportVisits];
const ROUTES = [
  { method: "GET", path: "/hello/{name}", run: greet },
  { method: "POST", path: "/words", run: countWords },
];

const MANIFEST = JSON.stringify({
  startup: STARTUP.map(({ name }, id) => ({ id, name })),
  shutdown: SHUTDOWN.map(({ name }, id) => ({ id, name })),
  router: {
    routes: ROUTES.map(({ method, path, run }, id) => ({
      methods: [method],
      path,
      name: run.name,
      handler: id,
    })),
  },
});

/** @type {typeof import("sillo:host/manifest@0.1.0")} */
export const manifest = {
  describe: () => MANIFEST,
  // The manifest is fixed when the component is built, so every instance has the same one.
  fingerprint: () => 0n,
};

/** @type {typeof import("sillo:host/lifespan@0.1.0")} */
export const lifespan = {
  startup: (id) => runHook(STARTUP[id]),
  shutdown: (id) => runHook(SHUTDOWN[id]),
};

/** @type {typeof import("sillo:host/handler@0.1.0")} */
export const handler = {
  handle(call) {
    try {
      // With no layers in the manifest, the only step is the route's handler.
      return ROUTES[call.steps[0]].run(call);
    } catch (error) {
      if (error instanceof ClientError) {
        throw witError({ status: error.status, detail: error.message, headers: [] });
      }
      // The host logs `message`, and does not send it to the client.
      throw witError({ status: 500, headers: [], message: describeError(error) });
    }
  },
};
