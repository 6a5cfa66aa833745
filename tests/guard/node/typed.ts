// What tsc must accept of the package as installed, and what it must refuse.

/// <reference types="node" />

import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { BrakeError, type Decision, guardedFetch } from "@spanbrake/guard";
import OpenAI from "openai";

const fetch = guardedFetch({ session: "s", user: 42, attributes: { "tenant.id": "acme" }, token: process.env.TOKEN });
export const clients = [new OpenAI({ fetch }), new Anthropic({ fetch }), createOpenAI({ fetch }), createAnthropic({ fetch })];
export const decision: Decision | undefined = BrakeError.find(new Error())?.decision;

// @ts-expect-error The option is `offlineCalls`.
guardedFetch({ offline_calls: 1 });
// @ts-expect-error There may be no refusal.
BrakeError.find(new Error()).decision;
