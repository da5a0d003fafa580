"""Enough of the W&B service, on loopback, for the real client: runs, sweeps and artifacts."""

import base64
import contextlib
import gzip
import hashlib
import itertools
import json
import re
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml


def offline_records(path):
    """The history rows and the artifacts in an offline run's file, which is a LevelDB log of protobufs."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces, records = path.read_bytes(), 7, b"", []
    while at + 7 <= len(data):
        if (left := 32768 - at % 32768) < 7:
            at += left
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            records.append(Record.FromString(pieces))
            pieces = b""
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in records
        if r.HasField("history")
    ]
    return rows, [record.artifact for record in records if record.HasField("artifact")]


class Service:
    def __init__(self):
        self.url, self.sweep, self.proposed, self.agents = "", None, 0, 0
        self.runs, self.history, self.files, self.artifacts, self.unknown = {}, {}, {}, [], []
        self.lock, self.orders, self.hangs = threading.Lock(), {}, threading.Event()

    def answer(self, query, variables):
        given = variables.get("input") or variables
        # What it was asked for, or else the defaults of the real service.
        name = next(filter(None, map(given.get, ("project", "projectName", "modelName"))), "uncategorized")
        entity = given.get("entity") or given.get("entityName") or "someone"
        project = {"id": "p", "name": name, "entity": {"id": "e", "name": entity}}
        if "upsertSweep" in query:
            self.sweep = yaml.safe_load(variables["config"])
            return {"upsertSweep": {"sweep": {"name": "sw1", "project": project}, "configValidationWarnings": []}}
        if "createAgent" in query:
            self.agents += 1
            return {"createAgent": {"agent": {"id": f"agent{self.agents}"}}}
        if "agentHeartbeat" in query:
            busy = json.loads(variables["runState"])
            commands = [self.orders[run] for run in busy if run in self.orders] if busy else self.propose()
            return {
                "agentHeartbeat": {
                    "agent": {"id": variables["id"]},
                    "commands": json.dumps(commands),
                }
            }
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            run = self.runs.setdefault(name, {})
            run.setdefault("place", f"{entity}/{project['name']}")
            run.update({key: value for key, value in variables.items() if value is not None})
            bucket = {
                "id": name,
                "name": name,
                "displayName": run.get("displayName"),
                "config": "{}",
                "project": project,
            }
            return {
                "upsertBucket": {
                    "bucket": bucket | {"sweepName": run.get("sweep"), "historyLineCount": 0},
                    "inserted": True,
                }
            }
        if "RunResumeStatus" in query:
            rows = self.history.get(variables["name"], [])
            bucket = {
                "id": variables["name"],
                "name": variables["name"],
                "config": "{}",
                "summaryMetrics": "{}",
                "tags": [],
            }
            bucket |= {"historyLineCount": len(rows), "eventsLineCount": 0, "logLineCount": 0, "eventsTail": "[]"}
            bucket |= {"historyTail": json.dumps([json.dumps(row) for row in rows[-1:]]), "wandbConfig": '{"t": 1}'}
            return {"model": project | {"bucket": bucket if variables["name"] in self.runs else None}}
        if "createArtifactManifest" in query:
            file = {
                "id": "f",
                "name": "wandb_manifest.json",
                "uploadUrl": f"{self.url}/files/manifest-{given['artifactID']}",
            }
            return {"createArtifactManifest": {"artifactManifest": {"id": "m", "file": file | {"uploadHeaders": []}}}}
        if "createArtifactFiles" in query:
            files = given["artifactFiles"]
            nodes = [
                {
                    "uploadUrl": f"{self.url}/files/{f['artifactID']}",
                    "uploadHeaders": [],
                    "artifact": {"id": f["artifactID"]},
                }
                for f in files
            ]
            return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
        if "commitArtifact" in query:
            return {"commitArtifact": {"artifact": {"id": given["artifactID"], "digest": "d"}}}
        if "createArtifact" in query:
            self.artifacts.append(given)
            artifact = {
                "id": f"a{len(self.artifacts)}",
                "state": "PENDING",
                "artifactSequence": {"latestArtifact": None},
            }
            return {"createArtifact": {"artifact": artifact}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/files/run-file"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if found := self.about_artifacts(query, variables):
            return found
        if "viewer" in query:
            viewer = {
                "id": "u",
                "entity": "someone",
                "username": "someone",
                "name": "someone",
                "email": None,
                "flags": "{}",
                "admin": False,
            }
            return {"viewer": viewer | {"teams": {"edges": []}, "deletedAt": None, "apiKeys": {"edges": []}}}
        if "serverInfo" in query:
            return {"serverInfo": {"features": [], "cliVersionInfo": {"max_cli_version": "0.99.0"}}}
        if "__type" in query:
            return {
                alias: {"inputFields": [], "fields": []}
                for alias in re.findall(r"(\w+):\s*__type", query) or ["__type"]
            }
        self.unknown.append(query)
        return {}

    def about_artifacts(self, query, variables):
        """The newest artifact, whichever one is asked for."""
        if "rtifact" not in query or "__type(" in query:
            return None
        if not self.artifacts:
            return {"project": {"artifact": None, "artifactCollectionMembership": None}}
        newest, given = f"a{len(self.artifacts)}", self.artifacts[-1]
        project = {"id": "p", "internalId": "p", "name": "shop", "entity": {"name": "team"}}
        collection = {"__typename": "ArtifactSequence", "name": given["artifactCollectionName"], "project": project}
        digest = base64.b64encode(hashlib.md5(self.files[newest]).digest()).decode()
        file = {
            "__typename": "File",
            "id": "f",
            "name": "checkpoint.pkl",
            "url": f"{self.url}/files/{newest}",
            "md5": digest,
        }
        page = {"pageInfo": {"__typename": "PageInfo", "hasNextPage": False, "endCursor": None}}
        files = page | {"edges": [{"node": file | {"directUrl": file["url"]}}]}
        artifact = {
            "__typename": "Artifact",
            "id": newest,
            "artifactSequence": collection,
            "versionIndex": len(self.artifacts) - 1,
            "artifactType": {"name": "checkpoint"},
            "description": None,
            "metadata": "{}",
            "ttlDurationSeconds": -2,
            "ttlIsInherited": False,
            "tags": [],
            "historyStep": None,
            "state": "COMMITTED",
            "size": 1,
            "digest": given["digest"],
            "commitHash": "c",
            "fileCount": 1,
            "createdAt": "2026-01-01T00:00:00",
            "updatedAt": None,
            "aliases": [],
            "files": files,
            "currentManifest": {"file": {"directUrl": f"{self.url}/files/manifest-{newest}"}},
        }
        member = {
            "__typename": "ArtifactCollectionMembership",
            "id": "m",
            "versionIndex": artifact["versionIndex"],
            "aliases": [],
        }
        member |= {
            "artifactCollection": collection,
            "artifact": artifact,
            "files": files,
            "createdAt": artifact["createdAt"],
        }
        inner = {"artifact": artifact, "artifactCollectionMembership": member}
        return {
            "artifact": artifact,
            "project": inner | {"artifactCollection": {"__typename": "ArtifactSequence", "artifactMembership": member}},
        }

    def propose(self):
        parameters = self.sweep["parameters"]
        points = list(itertools.product(*(spec["values"] for spec in parameters.values())))
        if self.proposed == len(points):
            return [{"type": "exit"}]
        self.proposed += 1
        args = {name: {"value": value} for name, value in zip(parameters, points[self.proposed - 1], strict=True)}
        return [{"type": "run", "run_id": f"run{self.proposed}", "args": args}]


@contextlib.contextmanager
def serving():
    service = Service()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.body() or "{}")
            with service.lock:
                if self.path.endswith("file_stream"):
                    lines = body.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
                    service.history.setdefault(self.path.split("/")[-2], []).extend(map(json.loads, lines))
                    return self.reply(b'{"exitcode": null, "limits": {}}')
                self.reply(
                    json.dumps({"data": service.answer(body.get("query", ""), body.get("variables") or {})}).encode()
                )

        def do_PUT(self):
            if service.hangs.is_set():
                return self.send_error(503)
            service.files[self.path.split("/")[-1]] = self.body()
            self.reply(b"")

        def do_GET(self):
            self.reply(service.files.get(self.path.split("/")[-1], b"{}"))

        def body(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return gzip.decompress(data) if self.headers.get("Content-Encoding") == "gzip" else data

        def reply(self, data):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        service.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()
