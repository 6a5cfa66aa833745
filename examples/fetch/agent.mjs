// The decision API by hand, as a model for other languages. A Node application uses guard/node instead.
// Start `spanbrake serve`, then:
//   node agent.mjs SESSION USER QUESTION...

const env = process.env;
const sidecar = env.SPANBRAKE_URL ?? "http://127.0.0.1:4318";
const openai = env.OPENAI_BASE_URL ?? "https://api.openai.com/v1";

class BrakeError extends Error {
  constructor(decision) {
    super(`${decision.reason}. ${decision.suggestion}`);
    this.decision = decision;
  }
}

function post(url, token, body, seconds) {
  return fetch(url, {
    method: "POST",
    headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(seconds * 1000),
  });
}

async function brake(call, body) {
  const response = await post(`${sidecar}/v1/${call}`, env.SPANBRAKE_TOKEN, body, 10);
  if (!response.ok) throw new Error(`spanbrake ${call}: HTTP ${response.status} ${await response.text()}`);
  return response.json();
}

// If the sidecar is down, `check` throws and nothing is spent.
async function chat(session, user, messages, model = "gpt-4o-mini", limit = 1000) {
  const input_tokens = Math.ceil(Buffer.byteLength(JSON.stringify(messages)) / 3);
  const asked = messages.filter((message) => message.role === "user");
  const admission = await brake("check", {
    session,
    user,
    model,
    input_tokens,
    min_input_tokens: input_tokens, // This client drops no turns, so `truncate` only shortens the answer.
    max_output_tokens: limit,
    message: { text: asked.at(-1).content, index: asked.length, opens: messages.at(-1).role === "user" },
  });
  const { reservation } = admission;
  if (!reservation) throw new BrakeError(admission.decision);

  let response, reply;
  try {
    const request = { model: admission.model, messages, max_completion_tokens: admission.max_output_tokens ?? limit };
    response = await post(`${openai}/chat/completions`, env.OPENAI_API_KEY, request, 600);
    reply = response.ok ? await response.json() : await response.text();
  } catch (error) {
    // The model may have done the work. With no figures, the reserved size is charged as an estimate.
    await brake(error.cause?.code === "ECONNREFUSED" ? "release" : "settle", { reservation });
    throw error;
  }
  if (!response.ok) {
    await brake("release", { reservation });
    throw new Error(`OpenAI: HTTP ${response.status} ${reply}`);
  }
  await brake("settle", {
    reservation,
    model: reply.model,
    response_id: reply.id,
    input_tokens: reply.usage?.prompt_tokens,
    cache_read_tokens: reply.usage?.prompt_tokens_details?.cached_tokens,
    output_tokens: reply.usage?.completion_tokens,
    reasoning_tokens: reply.usage?.completion_tokens_details?.reasoning_tokens,
  });
  return reply.choices[0].message;
}

const [session, user, ...questions] = process.argv.slice(2);
const messages = [];
try {
  for (const content of questions) {
    messages.push({ role: "user", content });
    messages.push(await chat(session, user, messages));
    console.log(messages.at(-1).content);
  }
} catch (error) {
  if (!(error instanceof BrakeError)) throw error;
  console.log(`Stopped: ${error.message}`);
}
