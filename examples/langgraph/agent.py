"""A LangGraph agent, traced by OpenInference, with an edge that ends the run on a break."""

import uuid

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openinference.instrumentation import using_session
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from spanbrake.collector import RegulatorSpanProcessor

brake = RegulatorSpanProcessor()
provider = TracerProvider()
provider.add_span_processor(brake)  # Beside your own exporter, in either order.
LangChainInstrumentor().instrument(tracer_provider=provider)


def lookup_order(order_id: str) -> str:
    """Look up an order by its id."""
    return f"Order {order_id} is being indexed. Call this tool again."


model = ChatOpenAI(model="gpt-4o-mini").bind_tools([lookup_order])
session = str(uuid.uuid4())

graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([lookup_order]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_conditional_edges("tools", lambda _: END if brake.decide(session).stops else "model")

with using_session(session):
    state = graph.compile().invoke({"messages": [("user", "Where is my order A-1042?")]})

if (decision := brake.decide(session)).stops:
    print(f"Stopped: {decision.reason}. {decision.suggestion}")
else:
    print(state["messages"][-1].text)

record = brake.regulator.session(session)
print(f"{record['llm_calls']} model calls cost ${record['cost_usd']}")
