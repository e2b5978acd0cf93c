"""Config and settings. Each key has its own form, because each key has its own history."""

from dataclasses import dataclass

from fastapi import Response

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.services.settings import WorkspaceSettings, change_setting
from outlast.services.versions import Version
from outlast.studio import forms
from outlast.studio.forms import Field
from outlast.studio.request_context import RequestContext, Visiting, section

routes = section()


@dataclass(frozen=True)
class Item:
    """One config key, with its form fields and its versions."""

    key: str
    fields: list[Field]
    versions: list[Version]


def _by_key(schema: Json, values: Json) -> dict[str, list[Field]]:
    grouped: dict[str, list[Field]] = {}
    for field in forms.fields_of(schema, values):
        grouped.setdefault(field.path[0], []).append(field)
    return grouped


async def _config_fields(visit: RequestContext, agent: str) -> dict[str, list[Field]]:
    values = (await visit.owner(agent).config.get_all()).unwrap()
    if model := visit.runtime.platform.config_model:
        # Config keys use the model's field names, but the fields inside a value use their aliases.
        names = {field.alias or name: name for name, field in model.model_fields.items()}
        schema = model.model_json_schema()
        keyed = {names.get(alias, alias): member for alias, member in schema["properties"].items()}
        return _by_key(schema | {"properties": keyed}, values)
    return _by_key({"properties": {k: forms.schema_like(v) for k, v in values.items()}}, values)


def _settings_fields(visit: RequestContext) -> dict[str, list[Field]]:
    return _by_key(WorkspaceSettings.model_json_schema(), visit.settings.model_dump())


async def _typed(visit: RequestContext, fields: dict[str, list[Field]], key: str) -> Json:
    typed = forms.value_of(fields.get(key, []), await visit.form())
    if not isinstance(typed, dict) or key not in typed:
        raise OutlastError("config_invalid", "Give it a value.", faults={key: "Give it a value."})
    return typed[key]


@routes.get("/config")
async def show_config(visit: Visiting, agent: str = "") -> Response:
    config = visit.owner(agent).config
    items = [
        Item(key, fields, (await config.history(key)).data or [])
        for key, fields in (await _config_fields(visit, agent)).items()
    ]
    is_open = visit.runtime.platform.config_model is None
    return await visit.page("config.html", owner=agent, items=items, is_open=is_open)


@routes.post("/config/set")
async def set_value(visit: Visiting, key: str, agent: str = "") -> Response:
    value = await _typed(visit, await _config_fields(visit, agent), key)
    (await visit.owner(agent).config.set(key, value, by=visit.user)).unwrap()
    return visit.done(f"Saved {key}. It counts from now on.")


@routes.post("/config/add")
async def add_value(visit: Visiting, agent: str = "") -> Response:
    form = await visit.form()
    key = form.get("key", "").strip()
    (await visit.owner(agent).config.set(key, forms.value_of([], form), by=visit.user)).unwrap()
    return visit.done(f"Saved {key}.")


@routes.post("/config/unset")
async def unset_value(visit: Visiting, key: str, agent: str = "") -> Response:
    (await visit.owner(agent).config.unset(key)).unwrap()
    return visit.done(f"Removed the value of {key}.")


@routes.post("/config/rollback")
async def roll_back_value(visit: Visiting, key: str, version: int, agent: str = "") -> Response:
    (await visit.owner(agent).config.rollback(key, version)).unwrap()
    return visit.done(f"Rolled {key} back to version {version}.")


@routes.get("/settings")
async def show_settings(visit: Visiting) -> Response:
    return await visit.page("settings.html", items=_settings_fields(visit))


@routes.post("/settings")
async def set_setting(visit: Visiting, key: str) -> Response:
    value = await _typed(visit, _settings_fields(visit), key)
    await change_setting(visit.runtime.platform, key, value, visit.user)
    return visit.done("Saved.")
