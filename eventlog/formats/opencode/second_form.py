"""OpenCode 2's messages, put in the form that OpenCode 1 has, so that one parser reads both."""

from eventlog.apis.counters import counter
from eventlog.formats.opencode.parts import time_of
from eventlog.model.fields import Record, objects, optional, required, text_at

# These say nothing to the model.
NOTES = ("idle", "agent-switched", "model-switched", "location-switched")
KINDS = ("user", "synthetic", "system", "skill", "assistant", "compaction", "shell", *NOTES)


def as_first_form(message: Record) -> Record:
    info = {"id": required(message, "id", str), "role": "user", "time": message.get("time")}
    parts: list[Record] = []
    match message.get("type"):
        case "user":
            parts = [{"type": "text", "text": message.get("text")}, *map(_file, _list(message, "files"))]
        case "synthetic" | "system" | "skill" if text_at(message, "metadata", "source") != "shell":
            parts = [{"type": "text", "text": message.get("text"), "synthetic": True}]
        case "assistant":
            info |= _answer(message) | {"permissionMode": message.get("agent")}
            parts = list(map(_part, _list(message, "content")))
        case "compaction" if message.get("status") != "running":
            info |= _answer(message) | {"summary": True, "compaction": {"auto": message.get("reason") == "auto"}}
            info["time"] = dict.fromkeys(("created", "completed"), time_of(message, "created"))
            parts = [{"type": "text", "text": message["summary"]}] if "summary" in message else []
        case "shell" if message.get("status") != "running":
            info |= {"role": "assistant", "isTypedCommand": True}
            output = text_at(message, "output", "output") or text_at(message, "output")
            state = {"status": "completed", "input": {"command": message.get("command")}, "output": output}
            state["metadata"] = {"exit": message.get("exit")}
            parts = [{"type": "tool", "tool": "shell", "callID": info["id"], "state": state}]
    return {"info": info, "parts": [part | {"id": f"{info['id']}-{number}"} for number, part in enumerate(parts)]}


def _answer(message: Record) -> Record:
    info: Record = {"role": "assistant", "modelID": text_at(message, "model", "id")}
    info |= {key: message[key] for key in ("cost", "finish") if key in message}
    if tokens := optional(message, "tokens", dict):  # Here reasoning is never part of the output, which a total shows.
        cache = optional(tokens, "cache", dict) or {}
        total = sum(counter(tokens, name) for name in ("input", "output", "reasoning"))
        info["tokens"] = tokens | {"total": total + counter(cache, "read") + counter(cache, "write")}
    if error := optional(message, "error", dict):
        data = {"message": error.get("message"), "statusCode": error.get("status")}
        info["error"] = {"name": error.get("type"), "data": data}
    return info


def _part(content: Record) -> Record:
    if content.get("type") != "tool":
        return content
    state = required(content, "state", dict)
    said = _list(state, "content")
    state = state | {
        "status": "pending" if state.get("status") == "streaming" else state.get("status"),
        "output": "\n".join(text_at(item, "text") or "" for item in said if item.get("type") == "text"),
        "attachments": [_file(item) for item in said if item.get("type") != "text"],
        "error": text_at(state, "error", "message"),
        "denied": text_at(state, "error", "type") == "permission.rejected",
        "time": {"end": time_of(content, "completed")},
    }
    return {"type": "tool", "tool": content.get("name"), "callID": content.get("id"), "state": state}


def _file(file: Record) -> Record:
    url = f"data:{file.get('mime')};base64,{file['data']}" if "data" in file else file.get("uri")
    return {"type": "file", "mime": file.get("mime"), "filename": file.get("name"), "url": url}


def _list(record: Record, key: str) -> list[Record]:
    return list(objects(optional(record, key, list) or []))
