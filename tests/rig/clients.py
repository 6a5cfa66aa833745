"""Each library's real client on the scripted model, behind one way of holding a conversation.

The clients take their address and keys from `ScriptedModel.env`.
"""

import asyncio
import functools
import json
import re
import ssl

QUESTION = "Where is my order?"
_tls = functools.cache(ssl.create_default_context)  # Loading the authorities is most of a client's cost.


async def read_all(stream):
    return [chunk async for chunk in stream]


def _drain(reply, stream):
    """Everything that a call gave, whether it is sync or async, plain or streamed."""

    async def wait():
        result = await reply
        return await read_all(result) if stream else result

    return asyncio.run(wait()) if hasattr(reply, "__await__") else list(reply) if stream else reply


class Chat:
    has_async = True

    def client(self, is_async=False):
        import openai

        http = openai.DefaultAsyncHttpxClient if is_async else openai.DefaultHttpxClient
        # Each async call has an event loop of its own, which a kept connection would outlive.
        options = {"http_client": http(verify=_tls()), "default_headers": {"connection": "close"}}
        return (openai.AsyncOpenAI if is_async else openai.OpenAI)(**options)

    def ask(self, client, messages=None, stream=False, model="big", limit=100):
        return _drain(self._send(client, messages or [self.user(QUESTION)], stream, model, limit), stream)

    def call_tool(self, client, messages, stream=False):
        """Ask, and add the tool call of the reply to the messages, with its result."""
        call_id = re.search(r"(call|toolu|tooluse)_\d+", str(self.ask(client, messages, stream)))
        messages += self.step(call_id and call_id[0])

    def user(self, text):
        return {"role": "user", "content": text}

    def answer(self, text):
        return {"role": "assistant", "content": text}

    def step(self, call_id, result="nothing found"):
        """The model's request for a tool, and the result."""
        call = {"id": call_id, "type": "function", "function": {"name": "search", "arguments": "{}"}}
        return [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]

    def _send(self, client, messages, stream, model, limit):
        return client.chat.completions.create(model=model, messages=messages, max_tokens=limit, stream=stream)


class Responses(Chat):
    def step(self, call_id, result="nothing found"):
        return [
            {"type": "function_call", "call_id": call_id, "name": "search", "arguments": "{}"},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]

    def _send(self, client, messages, stream, model, limit):
        return client.responses.create(model=model, input=messages, max_output_tokens=limit, stream=stream)


class Messages(Chat):
    kinds = ("Anthropic", "AsyncAnthropic")

    def client(self, is_async=False):
        import anthropic

        http = anthropic.DefaultAsyncHttpxClient if is_async else anthropic.DefaultHttpxClient
        options = {"http_client": http(verify=_tls()), "default_headers": {"connection": "close"}}
        return getattr(anthropic, self.kinds[is_async])(**options, **self._options())

    def step(self, call_id, result="nothing found"):
        return [
            self.answer([{"type": "tool_use", "id": call_id, "name": "search", "input": {}}]),
            self.user([{"type": "tool_result", "tool_use_id": call_id, "content": result}]),
        ]

    def _options(self):
        return {}

    def _send(self, client, messages, stream, model, limit):
        return client.messages.create(model=model, messages=messages, max_tokens=limit, stream=stream)


class MessagesOnBedrock(Messages):
    kinds = ("AnthropicBedrock", "AsyncAnthropicBedrock")

    def _options(self):
        import os

        keys = {"aws_access_key": "test", "aws_secret_key": "test", "aws_region": "us-east-1"}
        return {"base_url": os.environ["ANTHROPIC_BASE_URL"], **keys}


class Gemini(Chat):
    def client(self, is_async=False):
        from google import genai

        http = {"verify": _tls()}
        options = {
            "client_args": http,
            "async_client_args": http | {"ssl": _tls()},
            "headers": {"connection": "close"},
        }
        self._owner = genai.Client(http_options=options)
        return self._owner.aio if is_async else self._owner

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def answer(self, text):
        return {"role": "model", "parts": [{"text": text}]}

    def step(self, call_id, result="nothing found"):
        return [
            {"role": "model", "parts": [{"function_call": {"name": "search", "args": {}}}]},
            {
                "role": "user",
                "parts": [{"function_response": {"name": "search", "response": {"result": result}}}],
            },
        ]

    def _send(self, client, messages, stream, model, limit):
        send = client.models.generate_content_stream if stream else client.models.generate_content
        return send(model=model, contents=messages, config={"max_output_tokens": limit})


class Converse(Chat):
    has_async = False

    def client(self, is_async=False):
        import boto3

        return boto3.client("bedrock-runtime")

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def answer(self, text):
        return {"role": "assistant", "content": [{"text": text}]}

    def step(self, call_id, result="nothing found"):
        ids = {"toolUseId": call_id}
        return [
            {"role": "assistant", "content": [{"toolUse": {**ids, "name": "search", "input": {}}}]},
            {"role": "user", "content": [{"toolResult": {**ids, "content": [{"text": result}]}}]},
        ]

    def _send(self, client, messages, stream, model, limit):
        request = {"modelId": model, "messages": messages, "inferenceConfig": {"maxTokens": limit}}
        return client.converse_stream(**request)["stream"] if stream else client.converse(**request)


class Invoke(Messages):
    has_async = False
    client = Converse.client

    def _send(self, client, messages, stream, model, limit):
        body = json.dumps(
            {"anthropic_version": "bedrock-2023-05-31", "messages": messages, "max_tokens": limit}
        )
        if stream:
            return client.invoke_model_with_response_stream(modelId=model, body=body)["body"]
        return json.load(client.invoke_model(modelId=model, body=body)["body"])


LIBRARIES = {
    kind.__name__: kind() for kind in (Chat, Responses, Messages, MessagesOnBedrock, Gemini, Converse, Invoke)
}
