"""URLs of the operator page."""

from linesvc.config import Config
from linesvc.services.accounts import ensure_account, open_link_session
from linesvc.storage.accounts import Role
from linesvc.storage.data_directory import DataDirectory


def get_page_url(config: Config) -> str:
    web = config.web
    if web.proxy and web.names:
        return f"https://{web.names[0]}/"
    host = "localhost" if web.host.is_unspecified else f"[{web.host}]" if web.host.version == 6 else web.host
    if web.tls:
        return f"https://{next(iter(web.names), host)}:{web.port}/"
    return f"http://{host}:{web.port}/"


def format_sign_in_link(config: Config, link_token: str) -> str:
    return f"{get_page_url(config)}#link={link_token}"


def create_sign_in_link(config: Config, name: str = "demo", role: Role = "engineer") -> str:
    """Return a single-use sign-in URL for `name`. A missing account is created with `role`."""
    data_directory = DataDirectory(config)
    ensure_account(data_directory, name, role)
    return format_sign_in_link(config, open_link_session(data_directory, name))
