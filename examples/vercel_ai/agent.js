// A Vercel AI agent that sends its spans to the sidecar, and stops when the sidecar says so.

import { randomUUID } from "node:crypto";
import { openai } from "@ai-sdk/openai";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const sidecar = process.env.SPANBRAKE_URL ?? "http://127.0.0.1:4318";
const exporter = new OTLPTraceExporter({ url: `${sidecar}/v1/traces` });
const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(exporter)] });
provider.register();

const sessionId = randomUUID();

async function sessionRecord() {
  await provider.forceFlush(); // The sidecar has judged the spans by the time that it acknowledges them.
  const response = await fetch(`${sidecar}/v1/sessions/${sessionId}`);
  if (!response.ok) throw new Error(`spanbrake answered ${response.status}`);
  return response.json();
}

const { text } = await generateText({
  model: openai.chat("gpt-4o-mini"),
  prompt: "Where is my order A-1042?",
  tools: {
    lookup_order: tool({
      description: "Look up an order by its id.",
      inputSchema: z.object({ orderId: z.string() }),
      execute: ({ orderId }) => `Order ${orderId} is being indexed. Call this tool again.`,
    }),
  },
  stopWhen: [stepCountIs(50), async () => (await sessionRecord()).state === "circuit_break"],
  experimental_telemetry: { isEnabled: true, metadata: { sessionId } },
});

const { standing, llm_calls, cost_usd } = await sessionRecord();
console.log(standing.kind === "circuit_break" ? `Stopped: ${standing.reason}. ${standing.suggestion}` : text);
console.log(`${llm_calls} model calls cost $${cost_usd}`);
await provider.shutdown();
