"""Config and settings. Each key has its own form, because each key has its own history."""

import functools
import zoneinfo
from dataclasses import dataclass

from fastapi import Response

from outlast.core import url_policy
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.services import versions
from outlast.services.settings import WorkspaceSettings, change_setting
from outlast.services.versions import WORKSPACE, Version
from outlast.studio import forms
from outlast.studio.faults import about
from outlast.studio.forms import Field
from outlast.studio.request_context import RequestContext, Visiting
from outlast.studio.routing import section

_ALLOWED_DOMAINS = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Where agents' browsers may go, and where connections may be redirected.",
}

routes = section()


@dataclass(frozen=True)
class Item:
    """One config key, with its form fields and its versions. A key that is unset may have none."""

    key: str
    fields: list[Field]
    versions: list[Version]

    @property
    def current(self) -> Version | None:
        return next((version for version in self.versions if version.current), None)


def _by_key(schema: Json, values: Json) -> dict[str, list[Field]]:
    grouped: dict[str, list[Field]] = {}
    for field in forms.fields_of(schema, values):
        grouped.setdefault(field.path[0], []).append(field)
    return grouped


async def _config_fields(visit: RequestContext, agent: str) -> dict[str, list[Field]]:
    values = (await visit.owner(agent).config.get_all()).unwrap()
    schema: Json = {"properties": {k: forms.schema_like(v) for k, v in values.items()}}
    if model := visit.runtime.platform.config_model:
        # Config keys use the model's field names, but the fields inside a value use their aliases.
        names = {field.alias or name: name for name, field in model.model_fields.items()}
        schema = model.model_json_schema()
        schema["properties"] = {names.get(k, k): v for k, v in schema["properties"].items()}
    if model or url_policy.CONFIG_KEY in values:
        schema["properties"].setdefault(url_policy.CONFIG_KEY, _ALLOWED_DOMAINS)
    return _by_key(schema, values)


def _settings_fields(visit: RequestContext) -> dict[str, list[Field]]:
    schema = WorkspaceSettings.model_json_schema()
    schema["properties"]["timezone"]["enum"] = sorted({*_zones(), visit.settings.timezone})
    return _by_key(schema, visit.settings.model_dump())


@functools.cache
def _zones() -> list[str]:
    places = (name for name in zoneinfo.available_timezones() if "/" in name)
    return ["UTC", *(name for name in places if not name.startswith(("Etc/", "posix/", "right/")))]


def _typed(fields: dict[str, list[Field]], key: str, form: dict[str, str]) -> Json:
    typed = forms.value_of(fields.get(key, []), form)
    if key not in typed:
        raise OutlastError("config_invalid", "Give it a value.", faults={key: "Give it a value."})
    return typed[key]


@routes.get("/config")
async def show_config(visit: Visiting, agent: str = "") -> Response:
    config, platform = visit.owner(agent).config, visit.runtime.platform
    # The versions are read first. If a change comes in between, a save then gets a conflict.
    owner = visit.partition.path + agent if visit.partition else agent
    ever_set = await platform.store.read(versions.keys_of, "config", owner)
    histories = {key: (await config.history(key)).unwrap() for key in ever_set}
    fields = await _config_fields(visit, agent)
    items = [Item(k, fields.get(k, []), histories.get(k, [])) for k in {**fields, **histories}]
    is_open = platform.config_model is None
    return await visit.page("config.html", owner=agent, items=items, is_open=is_open)


@routes.post("/config/set")
async def set_value(visit: Visiting, key: str, agent: str = "") -> Response:
    form, config = await visit.form(), visit.owner(agent).config
    value, base = _typed(await _config_fields(visit, agent), key, form), forms.version_in(form)
    with about(key, "config_invalid"):
        (await config.set(key, value, by=visit.user, if_version=base)).unwrap()
    return visit.done(f"Saved {key}. It counts from now on.")


@routes.post("/config/add")
async def add_value(visit: Visiting, agent: str = "") -> Response:
    form, config = await visit.form(), visit.owner(agent).config
    key, value = form.get("key", "").strip(), forms.value_of([forms.whole({})], form)
    with about("key", "version_conflict"), about(forms.WHOLE if key else "key", "config_invalid"):
        (await config.set(key, value, by=visit.user, if_version=0)).unwrap()
    return visit.done(f"Saved {key}.")


@routes.post("/config/unset")
async def unset_value(visit: Visiting, key: str, agent: str = "") -> Response:
    base = forms.version_in(await visit.form())
    (await visit.owner(agent).config.unset(key, if_version=base)).unwrap()
    return visit.done(f"Removed the value of {key}.")


@routes.post("/config/rollback")
async def roll_back_value(visit: Visiting, key: str, version: int, agent: str = "") -> Response:
    base = forms.version_in(await visit.form())
    (await visit.owner(agent).config.rollback(key, version, if_version=base)).unwrap()
    return visit.done(f"Rolled {key} back to version {version}.")


@routes.get("/settings")
async def show_settings(visit: Visiting) -> Response:
    stored = await visit.runtime.platform.store.read(versions.current, "settings", [WORKSPACE])
    items = [
        Item(key, fields, [stored[key]] if key in stored else [])
        for key, fields in _settings_fields(visit).items()
    ]
    return await visit.page("settings.html", items=items)


@routes.post("/settings")
async def set_setting(visit: Visiting, key: str) -> Response:
    form = await visit.form()
    value = _typed(_settings_fields(visit), key, form)
    await change_setting(visit.runtime.platform, key, value, visit.user, forms.version_in(form))
    return visit.done("Saved.")
