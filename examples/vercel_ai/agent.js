// A Vercel AI agent whose model calls go through the guard, and whose spans go to the sidecar.

import { randomUUID } from "node:crypto";
import { createOpenAI } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { BrakeError, guardedFetch } from "@spanbrake/guard";
import { generateText, isStepCount, registerTelemetry, tool } from "ai";
import { z } from "zod";

const sidecar = process.env.SPANBRAKE_URL ?? "http://127.0.0.1:4318";
const headers = process.env.SPANBRAKE_TOKEN ? { authorization: `Bearer ${process.env.SPANBRAKE_TOKEN}` } : {};

// The guard needs no spans. With them, the sidecar can forward each call to your backend with its cost.
const exporter = new OTLPTraceExporter({ url: `${sidecar}/v1/traces`, headers });
const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(exporter)] });
provider.register();
registerTelemetry(new OpenTelemetry());

// In a server, make one of these for each request.
const session = randomUUID();
const openai = createOpenAI({ fetch: guardedFetch({ session, attributes: { "tenant.id": "acme" } }) });

try {
  const { text } = await generateText({
    model: openai.chat("gpt-4o-mini"),
    prompt: "Where is my order A-1042?",
    maxOutputTokens: 1000,
    tools: {
      lookup_order: tool({
        description: "Look up an order by its id.",
        inputSchema: z.object({ orderId: z.string() }),
        execute: ({ orderId }) => `Order ${orderId} is being indexed. Call this tool again.`,
      }),
    },
    stopWhen: isStepCount(50),
  });
  console.log(text);
} catch (error) {
  const stop = BrakeError.find(error);
  if (!stop) throw error;
  console.log(`Stopped: ${stop.decision.reason}. ${stop.decision.suggestion}`);
}

try {
  await provider.shutdown();
  const { llm_calls, cost_usd } = await (await fetch(`${sidecar}/v1/sessions/${session}`, { headers })).json();
  console.log(`${llm_calls} model calls cost $${cost_usd}`);
} catch {
  console.log("The sidecar is unreachable, so the cost is not known.");
}
