"""The admin API's document is valid OpenAPI 3.1, and describes the real responses."""

import json
import re

import requests
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from artifacts import build_component

TOKEN = "the-admin-token"


def list_undocumented_keys(value, schema, components):
    """Returns the keys in `value` that `schema` allows only because it forbids nothing."""

    def flatten(part):
        part = components[part["$ref"].split("/")[-1]] if "$ref" in part else part
        return [part, *(nested for base in part.get("allOf", []) for nested in flatten(base))]

    parts = flatten(schema)
    if isinstance(value, list):
        children = [(item, parts[0]["items"]) for item in value]
    elif isinstance(value, dict) and parts[0].get("additionalProperties") is not True:
        known = {key: item for part in parts for key, item in part.get("properties", {}).items()}
        schemas = {key: known.get(key, parts[0].get("additionalProperties")) for key in value}
        if unknown := [key for key in value if not schemas[key]]:
            return unknown
        children = [(value[key], schemas[key]) for key in value]
    else:
        children = []
    return [key for child in children for key in list_undocumented_keys(*child, components)]


def test_every_operation_responds_as_documented(serve, tmp_path):
    config = tmp_path / "host.toml"
    config.write_text(f"admin = '127.0.0.1:0'\nadmin_token = '{TOKEN}'\n[apps]")
    public_origin = serve("--config", config)
    origin = re.search(r"admin on (http://[\d.:]+)", (tmp_path / "host.log").read_text())[1]
    document = requests.get(f"{origin}/openapi.json", timeout=60).json()
    OpenAPIV31SpecValidator(document).validate()
    components = document["components"]
    untested = {(method, path) for path, item in document["paths"].items() for method in item}

    def validate(value, schema):
        Draft202012Validator({**schema, "components": components}).validate(value)
        assert not list_undocumented_keys(value, schema, components["schemas"])

    def send(method, path, status, token=TOKEN, token_id="", job_id=0, **arguments):
        url = origin + path.format(name="shop", id=token_id, job_id=job_id, task="write_report")
        headers = {"authorization": f"Bearer {token}"}
        response = requests.request(method, url, headers=headers, timeout=120, **arguments)
        assert response.status_code == status, response.text
        operation = document["paths"][path][method]
        content = operation["responses"][str(status)].get("content")
        if status < 300:
            untested.discard((method, path))
            if "json" in arguments:
                schema = operation["requestBody"]["content"]["application/json"]["schema"]
                Draft202012Validator({**schema, "components": components}).validate(
                    arguments["json"]
                )
        if content is None:
            assert not response.content
        elif schema := content[response.headers["content-type"].split(";")[0]].get("schema"):
            validate(response.json(), schema)
        return response

    app = "/apps/{name}"
    send("get", app, 404)
    (settings,) = components["schemas"]["Settings"]["examples"]
    send("put", app, 201, json=settings)
    send("put", app, 200, json=settings)
    send("put", app, 422, json={"unknown": 1})
    send("patch", app, 200, json={"env": {"NAME": "shop", "API_KEY": None}})
    token = send("post", f"{app}/tokens", 201).json()
    component = build_component("probe").read_bytes()
    version = send("post", f"{app}/versions", 201, token["token"], data=component).json()
    send("post", f"{app}/versions", 422, data=b"text")
    send("post", f"{app}/rollback", 409)
    send("post", f"{app}/rollback", 404, json={"version": "0" * 12})
    send("post", f"{app}/rollback", 200, json={"version": version["version"]})
    for path in [app, f"{app}/versions", f"{app}/tokens", "/apps", "/audit", "/hosts"]:
        send("get", path, 200)
    for path in ["/healthz", "/readyz", "/metrics", "/openapi.json"]:
        send("get", path, 200)
    lines = send("get", f"{app}/logs", 200).text.splitlines()
    assert lines
    for line in lines:
        validate(json.loads(line), {"$ref": "#/components/schemas/LogRecord"})
    jobs = f"{app}/jobs"
    send("post", f"{jobs}/schedules/{{task}}/run", 404)
    send("patch", app, 200, json={"env": {"SCHEDULE": "succeed"}})
    send("post", f"{app}/versions", 201, data=build_component("jobs-app").read_bytes())
    send("post", f"{jobs}/schedules/{{task}}/run", 200)
    for _ in range(2):
        requests.post(
            f"{public_origin}/jobs/plain",
            params={"delay_ms": 3_600_000},
            headers={"host": settings["hosts"][0]},
            timeout=60,
        ).raise_for_status()
    first, second = send("get", jobs, 200, params={"state": "scheduled"}).json()["jobs"]
    send("post", f"{jobs}/{{job_id}}/retry", 200, job_id=first["id"])
    send("delete", f"{jobs}/{{job_id}}", 200, job_id=second["id"])
    send("delete", f"{jobs}/{{job_id}}", 404, job_id=second["id"])
    send("post", f"{jobs}/retry", 200)
    send("delete", jobs, 200)
    send("delete", jobs, 409, params={"state": "running"})
    send("get", "/audit", 200)
    send("post", f"{app}/suspend", 200)
    send("post", f"{app}/versions", 409, data=component)
    send("post", f"{app}/resume", 200)
    send("post", "/reload", 200)
    send("post", "/reload", 409, params={"app": "absent"})
    send("delete", f"{app}/tokens/{{id}}", 204, token_id=token["id"])
    send("delete", app, 204)
    assert not untested
