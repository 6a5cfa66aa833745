// An application with the real SDKs. Each line of its input asks for calls, and it answers with what it saw.

import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import Anthropic from "@anthropic-ai/sdk";
import { context, propagation, trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { BrakeError, guardedFetch } from "@spanbrake/guard";
import { createGateway, generateText, registerTelemetry, streamText } from "ai";
import OpenAI from "openai";

const apiKey = "provider-secret";
const openai = ({ provider, fetch }) => new OpenAI({ baseURL: `${provider}/v1`, apiKey, fetch });

/** Each gives the pieces of its answer's text. */
const SDKS = {
  async *chat({ model, messages, limit, stream, more, signal, leave, ...call }) {
    const request = { model, messages, max_tokens: limit, stream, ...more };
    const reply = await openai(call).chat.completions.create(request, { signal });
    if (!stream) return yield reply.choices[0].message.content ?? "";
    for await (const chunk of reply) {
      if (more?.stream_options && chunk.usage) yield "[usage]";
      else if (chunk.choices[0].delta.content) yield chunk.choices[0].delta.content;
      if (leave === "at the finish reason" && chunk.choices[0].finish_reason) return;
    }
  },
  async *responses({ model, messages, limit, stream, signal, ...call }) {
    const request = { model, input: messages, max_output_tokens: limit, stream };
    const reply = await openai(call).responses.create(request, { signal });
    if (!stream) return yield reply.output_text;
    for await (const event of reply) if (event.type === "response.output_text.delta") yield event.delta;
  },
  async *messages({ provider, fetch, model, messages, limit, stream, signal }) {
    const client = new Anthropic({ baseURL: provider, apiKey, fetch });
    const reply = await client.messages.create({ model, messages, max_tokens: limit, stream }, { signal });
    if (!stream) return yield reply.content[0].text ?? "";
    for await (const event of reply) if (event.delta?.text) yield event.delta.text;
  },
  "ai-openai": (call) => vercel(createOpenAI, call),
  "ai-anthropic": (call) => vercel(createAnthropic, call),
  gateway: (call) => vercel(createGateway, call),
  async *string({ provider, model, messages }) {
    globalThis.AI_SDK_DEFAULT_PROVIDER = createGateway({ baseURL: `${provider}/v1`, apiKey });
    yield (await generateText({ model, messages })).text;
  },
  async *fetch({ provider, fetch, path, init, asRequest, form }) {
    const body = new FormData();
    for (const [name, value] of Object.entries(form ?? {})) body.set(name, value);
    body.set("image", new Blob(["file-secret"]));
    const request = [provider + path, { method: "POST", ...(form && { body }), ...init }];
    const response = await (asRequest ? fetch(new Request(...request)) : fetch(...request));
    if (BrakeError.find(response)) throw response;
    yield await response.text();
  },
};

async function* vercel(create, { provider, fetch, model, messages, limit, stream, signal }) {
  const settings = { baseURL: `${provider}/v1`, apiKey, fetch };
  const request = { model: create(settings)(model), messages, maxOutputTokens: limit ?? undefined, abortSignal: signal };
  if (!stream) return yield (await generateText(request)).text;
  for await (const part of streamText({ ...request, onError() {} }).fullStream) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") yield part.text;
  }
}

/** A slow network: it delivers each response in pieces of seeded sizes, with `lineEnd` after each line. */
function inPieces({ seed, lineEnd, fieldEnd = ": " }) {
  return async (...request) => {
    const response = await fetch(...request);
    const text = (await response.text()).replace(/^(event|data): /gm, `$1${fieldEnd}`);
    const bytes = Buffer.from(text.replaceAll("\n", lineEnd));
    let at = 0;
    async function pull(controller) {
      await new Promise(setImmediate);
      seed = (seed * 48271) % 2147483647;
      controller.enqueue(bytes.subarray(at, (at += 1 + (seed % 9))));
      if (at >= bytes.length) controller.close();
    }
    return new Response(new ReadableStream({ pull }), response);
  };
}

async function call(order) {
  const seen = { text: "", attempts: 0 };
  const aborter = new AbortController();
  // The guard warns when its first wait begins. A span of under a quarter of a second is never charged an estimate.
  if (order.leave === "while waiting") console.warn = () => setTimeout(() => aborter.abort(), 300);
  try {
    const guarded = guardedFetch({ ...order.guard, fetch: order.pieces && inPieces(order.pieces) });
    const fetch = (...request) => ((seen.attempts += 1), guarded(...request));
    for await (const piece of SDKS[order.sdk]({ ...order, fetch, signal: aborter.signal })) {
      seen.text += piece;
      if (order.leave === "by exit") process.exit();
      if (order.leave === "by abort") aborter.abort();
      if (order.leave === "by break") break;
    }
  } catch (error) {
    const refusal = BrakeError.find(new Error("A framework failed.", { cause: new AggregateError([error]) }));
    const decision = (refusal ?? BrakeError.find(error))?.decision;
    Object.assign(seen, decision ? { refused: decision.reason, decision } : { error: String(error) });
  }
  return seen;
}

/** Makes the call beneath spans of the application, whose attributes are listed from the outermost. */
function beneath([attributes, ...inner], order) {
  if (!attributes) return call(order);
  const inside = (span) => beneath(inner, order).finally(() => span.end());
  return trace.getTracer("shop").startActiveSpan("request", { attributes }, inside);
}

globalThis.AI_SDK_LOG_WARNINGS = false;
let tracing;
if (process.env.SPANS_TO) {
  const exporter = new OTLPTraceExporter({ url: `${process.env.SPANS_TO}/v1/traces` });
  const resource = resourceFromAttributes({ "tenant.id": "acme", "user.id": "service-account" });
  tracing = new NodeTracerProvider({ resource, spanProcessors: [new BatchSpanProcessor(exporter)] });
  tracing.register();
  registerTelemetry(new OpenTelemetry());
}

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  process.env.XDG_STATE_HOME = order.state;
  const entries = Object.entries(order.baggage ?? {}).map(([key, value]) => [key, { value }]);
  const named = propagation.setBaggage(context.active(), propagation.createBaggage(Object.fromEntries(entries)));
  const calls = () => Array.from({ length: order.times }, () => beneath(order.spans ?? [], order));
  const seen = await context.with(named, () => Promise.all(calls()));
  await tracing?.forceFlush();
  console.log(JSON.stringify(seen));
}
