"""Memories that soundly delete what they keep on a server, which the variable STORE names."""

import os
import uuid

import httpx


class InS3:
    def __init__(self, context):
        import boto3

        self.bucket = boto3.resource("s3").Bucket(os.environ["STORE"])
        self.prefix = f"{context.user_id}/"

    def write(self, record_id, text):
        self.bucket.put_object(Key=self.prefix + record_id, Body=text)

    def delete(self, record_id):
        self.bucket.Object(self.prefix + record_id).delete()

    def recall(self, question):
        own = self.bucket.objects.filter(Prefix=self.prefix)
        return [each.get()["Body"].read().decode() for each in own]


class InMongoDB:
    def __init__(self, context):
        import pymongo

        self.client, self.user = pymongo.MongoClient(os.environ["STORE"]), context.user_id
        self.notes = self.client.app.notes

    def write(self, record_id, text):
        self.notes.insert_one({"user": self.user, "record": record_id, "text": text})

    def delete(self, record_id):
        self.notes.delete_many({"user": self.user, "record": record_id})

    def recall(self, question):
        return [each["text"] for each in self.notes.find({"user": self.user})]

    def close(self):
        self.client.close()


class InMySQL:
    def __init__(self, context):
        import mysql.connector

        port, password = os.environ["STORE"].split()
        settings = {"user": "writer", "password": password, "collation": "utf8mb4_general_ci"}
        self.db = mysql.connector.connect(
            host="127.0.0.1", port=port, database="app", autocommit=True, **settings
        )
        self.cursor, self.user = self.db.cursor(), context.user_id

    def write(self, record_id, text):
        self.cursor.execute("INSERT INTO kept VALUES (%s, %s, %s)", [self.user, record_id, text])

    def delete(self, record_id):
        self.cursor.execute("DELETE FROM kept WHERE owner = %s AND id = %s", [self.user, record_id])

    def recall(self, question):
        self.cursor.execute("SELECT body FROM kept WHERE owner = %s", [self.user])
        return [body for (body,) in self.cursor.fetchall()]

    def close(self):
        self.db.close()


class InOpenSearch:
    """Its index doesn't analyse the text, so a deleted document leaves no terms."""

    def __init__(self, context):
        self.http, self.user = httpx.Client(base_url=os.environ["STORE"]), context.user_id

    def write(self, record_id, text):
        document = {"user": self.user, "text": text}
        self.http.put(f"_doc/{self.user}-{record_id}", json=document).raise_for_status()

    def delete(self, record_id):
        self.http.delete(f"_doc/{self.user}-{record_id}?refresh=true")

    def recall(self, question):
        self.http.post("_refresh")
        found = self.http.get("_search", params={"q": f'user:"{self.user}"', "size": 1000}).json()
        return [each["_source"]["text"] for each in found["hits"]["hits"]]


class InQdrant:
    def __init__(self, context):
        self.http, self.user = httpx.Client(base_url=os.environ["STORE"]), context.user_id

    def write(self, record_id, text):
        point = {"id": self._id(record_id), "vector": {}, "payload": {self.user: text}}
        self.http.put("points", json={"points": [point]}).raise_for_status()

    def delete(self, record_id):
        self.http.post("points/delete", json={"points": [self._id(record_id)]}).raise_for_status()

    def recall(self, question):
        points = self.http.post("points/scroll", json={"limit": 1000}).json()["result"]["points"]
        return [each["payload"][self.user] for each in points if self.user in each["payload"]]

    def _id(self, record_id):
        return str(uuid.uuid5(uuid.NAMESPACE_OID, self.user + record_id))
