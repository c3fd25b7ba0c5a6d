"""Answers the queries that the `wandb` client sends to read runs, in the shapes that its own code expects."""

import io
import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

from servers.loopback import Answer, as_json

START = 1.7e9


@dataclass
class StoredRun:
    name: str
    history: list
    state: str = "finished"
    config: dict = field(default_factory=dict)
    system: list = field(default_factory=list)
    console: list = field(default_factory=list)  # of (time, line)
    exported: int = 0  # so many rows are in parquet, and the rest is live
    sweep: str | None = None


def operation_of(request):
    return re.search(r"(?:query|mutation) (\w+)", json.loads(request.body)["query"])[1] if request.body else ""


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


class StandIn:
    """For the one project team/proj."""

    def __init__(self):
        self.runs = {}

    def __call__(self, request):
        if request.method == "GET":
            _, key, half = request.path.split("/")
            rows = self.runs[key].history[: self.runs[key].exported]
            return self._parquet(rows[len(rows) // 2 :] if int(half) else rows[: len(rows) // 2])
        operation, asked = operation_of(request), json.loads(request.body).get("variables") or {}
        if operation == "Viewer":
            return as_json(
                {"data": {"viewer": {"id": "1", "entity": "team", "username": "me", "teams": {"edges": []}}}}
            )
        if (asked["entity"], asked["project"]) != ("team", "proj"):
            return as_json({"data": {"project": None}})
        if operation == "Runs":
            return as_json({"data": {"project": self._page(asked, "fragment RunFragment" in request.body.decode())}})
        key = asked.get("name") or asked.get("runName") or asked["run"]
        run = self._part(operation, key, asked, request.headers["host"]) if key in self.runs else None
        return as_json({"data": {"project": {"run": run}}})

    def _page(self, asked, is_full):
        sweep = json.loads(asked["filters"]).get("sweep")
        keys = [key for key, run in self.runs.items() if sweep in (None, run.sweep)]
        start = int(asked["cursor"] or 0)
        stop = min(start + 2, len(keys))  # a server may give fewer than were asked for
        edges = [{"node": self._node(keys[place], is_full), "cursor": str(place + 1)} for place in range(start, stop)]
        pages = {"edges": edges, "pageInfo": {"endCursor": str(stop), "hasNextPage": stop < len(keys)}}
        return {"runCount": len(keys), "runs": pages}

    def _node(self, key, is_full=True):
        run = self.runs[key]
        last = run.history[-1] if run.history else {"_step": -1, "_timestamp": START}
        node = {"id": key, "projectId": 1, "name": key, "displayName": run.name, "state": run.state}
        node |= {
            "createdAt": _stamp(START),
            "heartbeatAt": _stamp(last["_timestamp"]),
            "historyLineCount": len(run.history),
        }
        config = {name: {"value": value} for name, value in (run.config | {"_wandb": {"cli_version": "0"}}).items()}
        return node | ({"config": json.dumps(config), "historyKeys": {"lastStep": last["_step"]}} if is_full else {})

    def _part(self, operation, key, asked, host):
        run = self.runs[key]
        live = run.history[run.exported :]
        match operation:
            case "Run" | "RunHistoryKeys":
                return self._node(key)
            case "RunParquetHistory":
                urls = [f"http://{host}/{key}/{half}" for half in (1, 0) if run.exported]  # in no promised order
                return {"parquetHistory": {"parquetUrls": urls, "liveData": [{"_step": row["_step"]} for row in live]}}
            case "HistoryPage":
                return {
                    "history": [
                        json.dumps(row) for row in run.history if asked["minStep"] <= row["_step"] < asked["maxStep"]
                    ]
                }
            case "RunFullHistory":
                return {"events": list(map(json.dumps, run.system))}
            case "RunConsoleLogTail" | "RunConsoleLogPage":
                lines = [
                    {"number": n, "timestamp": _stamp(time), "line": line} for n, (time, line) in enumerate(run.console)
                ]
                start = int(asked.get("after") or 0)
                stop = start + (asked.get("first") or len(lines))
                edges = [{"node": line} for line in lines[start:stop][-asked.get("last", 0) :]]
                pages = {"endCursor": str(stop), "hasNextPage": stop < len(lines)}
                return {"logLineCount": len(lines), "logLines": {"edges": edges, "pageInfo": pages}}
        raise AssertionError(f"the client has a new query: {operation}")

    def _parquet(self, rows):
        import polars

        polars.DataFrame(rows, infer_schema_length=None).write_parquet(file := io.BytesIO(), compression="snappy")
        return Answer(file.getvalue())
