"""What an address names, and how it may be shown. Nothing here touches the network."""

from __future__ import annotations

import configparser
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from loss_doctor.display.masking import MASK
from loss_doctor.errors import LossDoctorError

WEB_SCHEMES = ("http", "https")
WANDB_CLOUD = "wandb.ai"
# With these schemes, the user's own environment chooses the host that gets the credentials.
_SCHEMES_OF_A_FIXED_HOST = ("mlflow", "wandb", "s3", "gs", "gcs", "hf")
# The user and password, up to the last @, since a password may hold one.
# Before a path there is no user: hf://org/model@main.
_USER = re.compile(r"(?<=://)(?:[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*(?:@[^/?#@]*)*|[^/?#]*)(?=@)")
_QUERY = re.compile(r"(?<=\?)[^#]+|(?<=;)\w+=[^#]*|(?<=#)(?!/)[^#]*=[^#]*")
# The query keys that browsers add. Any other query may be a signature.
_HARMLESS_KEYS = {"nw", "workspace", "o", "download", "raw", "dl", "versionId"}
_MLFLOW_PAGE = re.compile(
    r"(?:#|(?:(?<=databricks\.com)|(?<=databricks\.net))/ml)/experiments/(?P<experiment>\d+)"
    r"(?:/runs/(?P<run>[0-9a-f]{32}))?(?=[/?#]|$)"
)
_MLFLOW_WORKSPACE = re.compile(r"[?&]workspace=([^&#]+)")  # MLflow puts its query after the #
_WANDB_CLOUD_HOST = re.compile(r"(?:(?:www|app|api)\.)?wandb\.ai|(?:api\.)?forge\.coreweave\.com")
_HUB_PAGE = re.compile(r"/((?:datasets/|spaces/)?[^/]+/[^/]+)(?:/(?:tree|blob)/([^/]+)(/.*)?|/tensorboard|/)?")


class MlflowAddress(NamedTuple):
    server: str | None  # None for that in MLFLOW_TRACKING_URI
    run: str = ""
    experiment: str = ""
    experiment_id: str = ""
    workspace: str = ""


class WandbAddress(NamedTuple):
    server: str | None  # as `wandb_server_at` names it; None for the one that the client is set up for
    entity: str
    project: str
    run: str = ""
    sweep: str = ""
    group: str = ""


def shown(address: str) -> str:
    """Returns the address with its user, password and any signed query masked."""

    def mask_query(match: re.Match[str]) -> str:
        keys = {pair.partition("=")[0] for pair in re.split("[&;]", match[0])}
        return match[0] if keys <= _HARMLESS_KEYS else MASK

    return _QUERY.sub(mask_query, _USER.sub(MASK, address))


def secrets_in(address: str) -> list[str]:
    """Returns each part of the address that `shown` hides, both as written and percent-decoded."""
    users = [part for user in _USER.findall(address) for part in (user, *user.split(":", 1))]
    queries = [query for query in _QUERY.findall(address) if query not in shown(address)]
    values = [pair.partition("=")[2] for query in queries for pair in query.split("&")]
    return [spelling for part in (*users, *queries, *values) for spelling in (part, unquote(part))]


def parsed(address: str) -> MlflowAddress | WandbAddress | str:
    """Returns the tracker's run or runs that an address names, or else the URL of a file or a folder."""
    scheme, _, rest = address.partition("://")
    scheme = scheme.lower()
    if scheme == "mlflow":
        return _mlflow_address(rest)
    if scheme == "wandb":
        return _wandb_address(None, rest.strip("/").split("/"))
    if scheme not in WEB_SCHEMES:
        return f"{scheme}://{rest}"
    url = split(address)
    if page := _MLFLOW_PAGE.search(address):
        server = re.split(r"[?#]", address[: page.start()])[0].rstrip("/")
        named = _MLFLOW_WORKSPACE.search(address)
        workspace = unquote(named[1]) if named else ""
        return MlflowAddress(
            _unless_configured(server), page["run"] or "", experiment_id=page["experiment"], workspace=workspace
        )
    server = wandb_server_at(address)
    if server == WANDB_CLOUD or server.endswith(".wandb.io") or server == wandb_server_at(_wandb_base_url()):
        path = url.path.removeprefix("/wandb/") if url.hostname == "forge.coreweave.com" else url.path
        return _wandb_address(server, [unquote(part) for part in path.strip("/").split("/")])
    if url.hostname == "huggingface.co" and (page := _HUB_PAGE.fullmatch(url.path)):
        repository, revision, inner_path = page.groups("")
        at_revision = f"@{revision}" if revision else ""
        return f"hf://{repository}{at_revision}{unquote(inner_path)}"
    return address


def check_in_settings_file(address: str) -> None:
    """Raises for a baseline address by which a file in a checkout could choose who gets the user's credentials."""
    scheme = address.partition("://")[0].lower()
    target = parsed(address)
    if isinstance(target, MlflowAddress) and target.server:
        instead = "Set MLFLOW_TRACKING_URI to that server, or give the address with --baseline."
    elif scheme not in WEB_SCHEMES and (scheme not in _SCHEMES_OF_A_FIXED_HOST or "::" in address):
        instead = "Give it with --baseline."
    else:
        return
    raise LossDoctorError(
        f"baseline {shown(address)} could send your login to a host that this file chooses. {instead}"
    )


def split(address: str) -> SplitResult:
    """Like `urlsplit`, but raises LossDoctorError unless the host and port are valid."""
    try:
        url = urlsplit(address)
        if url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    raise LossDoctorError("it is not a valid address. In a password, write / as %2F, # as %23 and ? as %3F.")


def origin_of(address: str) -> tuple[str, str | None, int]:
    url = split(address)
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def without_user(address: str) -> str:
    url = split(address)
    return url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()


def wandb_server_at(address: str) -> str:
    """Returns one name for a W&B server, whether the address is of its pages or of its API."""
    host = urlsplit(address).netloc.rpartition("@")[2].lower()
    return WANDB_CLOUD if _WANDB_CLOUD_HOST.fullmatch(host) else re.sub(r"^ap[ip]\.", "", host)


def _wandb_base_url() -> str:
    """Returns the server that the environment or `wandb login --host` points the client to, or ""."""
    settings = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error, UnicodeError, RuntimeError):
        settings.read(Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb", "settings").expanduser())
    return os.environ.get("WANDB_BASE_URL") or settings.get("default", "base_url", fallback="")


def _unless_configured(server: str) -> str | None:
    """Returns `server`, or None if it is the one that MLFLOW_TRACKING_URI names."""
    configured = os.environ.get("MLFLOW_TRACKING_URI", "")
    if configured.startswith("databricks") and re.search(r"databricks\.(?:com|net)$", split(server).hostname or ""):
        return None
    if split(server).username or not configured.lower().startswith(("http://", "https://")):
        return server
    locations = {(origin_of(url), split(url).path.rstrip("/")) for url in (server, configured)}
    return None if len(locations) == 1 else server


def _mlflow_address(rest: str) -> MlflowAddress:
    if rest.startswith("experiment/") and (name := rest.removeprefix("experiment/")):
        return MlflowAddress(None, experiment=name)
    if re.fullmatch(r"[\w-]+/?", rest) and rest.rstrip("/") != "experiment":
        return MlflowAddress(None, run=rest.rstrip("/"))
    raise LossDoctorError("write mlflow://RUN_ID or mlflow://experiment/NAME, with the server in MLFLOW_TRACKING_URI.")


def _wandb_address(server: str | None, parts: list[str]) -> WandbAddress:
    match parts if all(parts) else []:  # an empty part makes any address malformed
        case [entity, project]:
            return WandbAddress(server, entity, project)
        case [entity, project, "runs", run, *_] | [entity, project, "sweeps" | "groups", _, "runs", run, *_]:
            return WandbAddress(server, entity, project, run)
        case [entity, project, "sweeps", sweep, *_]:
            return WandbAddress(server, entity, project, sweep=sweep)
        case [entity, project, "groups", group, *_]:
            return WandbAddress(server, entity, project, group=group)
        case [entity, project, run] if server is None:
            return WandbAddress(server, entity, project, run)
        case [entity, project, "workspace" | "table" | "overview" | "runs"]:
            return WandbAddress(server, entity, project)
    raise LossDoctorError(
        "write wandb://ENTITY/PROJECT or wandb://ENTITY/PROJECT/RUN_ID, or paste a run's, sweep's or project's page."
    )
