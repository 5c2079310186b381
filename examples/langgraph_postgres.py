"""A LangGraph assistant whose threads are in PostgreSQL, as an adapter. See docs/search.md."""

import os

import psycopg
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from psycopg.rows import dict_row


def connect():
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, row_factory=dict_row)


with connect() as connection:
    PostgresSaver(connection).setup()
    for table in ("checkpoint_blobs", "checkpoint_writes"):  # Or the planner would keep samples.
        connection.execute(f"ALTER TABLE {table} ALTER blob SET STATISTICS 0")


class Assistant:
    def __init__(self, context):
        self.db = connect()
        builder = StateGraph(MessagesState)
        builder.add_node("assistant", lambda state: {})  # Yours would call a model here.
        builder.add_edge(START, "assistant")
        self.graph = builder.compile(checkpointer=PostgresSaver(self.db))
        self.user_id = context.user_id
        self.thread = {"configurable": {"thread_id": context.user_id}}

    def write(self, record_id, text):
        self.graph.invoke({"messages": [HumanMessage(text, id=record_id)]}, self.thread)

    def recall(self, question):
        return [message.text for message in self.messages()]

    def delete(self, record_id):
        """The usual way. It writes a new checkpoint without the message."""
        if any(message.id == record_id for message in self.messages()):
            self.graph.update_state(self.thread, {"messages": [RemoveMessage(id=record_id)]})

    def purge(self, record_id):
        """Write the thread again without the message, and then the tables without the old rows."""
        kept = [message for message in self.messages() if message.id != record_id]
        with self.db.transaction():
            self.graph.checkpointer.delete_thread(self.user_id)
            if kept:
                self.graph.update_state(self.thread, {"messages": kept}, as_node="assistant")
        self.db.execute("SET lock_timeout = '5s'")  # While it waits, every other query does.
        self.db.execute("VACUUM FULL checkpoints, checkpoint_blobs, checkpoint_writes")

    def messages(self):
        return self.graph.get_state(self.thread).values.get("messages", [])

    def close(self):
        self.db.close()
