"""The runtime at `OUTLAST_URL`, for a client in another process."""

from typing import TYPE_CHECKING

from outlast.connect.errors import failure_in
from outlast.core.codec import Json, dumps, loads
from outlast.core.contract import Contract
from outlast.core.errors import OutlastError, error_in
from outlast.services.environment import Environment

if TYPE_CHECKING:
    import httpx2


class Remote:
    def __init__(self, environment: Environment) -> None:
        self._url = environment.url
        self._headers = environment.authorization

    async def call(self, method: str, path: str, body: Json = None, **params: str) -> Json:
        response = await self._send(method, path, body, params)
        try:
            answer = loads(response.content)
        except ValueError:
            raise error_in(response.text) from None
        if not response.is_success:
            raise failure_in(answer)
        return answer

    async def contract(self) -> Contract:
        try:
            response = await self._send("GET", "/api/contract", None, {})
        except OutlastError as error:
            raise OutlastError("contract_unreachable", error.message) from None
        where = f"{self._url}/api/contract"
        if not response.is_success:
            problem = f"{where} answered with status {response.status_code}. Check OUTLAST_URL."
            raise OutlastError("contract_unreachable", problem)
        try:
            return Contract.model_validate_json(response.content)
        except ValueError:
            problem = f"What {where} answered is not a contract. Check OUTLAST_URL."
            raise OutlastError("contract_malformed", problem) from None

    async def _send(
        self, method: str, path: str, body: Json, params: dict[str, str]
    ) -> "httpx2.Response":
        import httpx2

        patience = 630 if path.endswith("/call") else 30  # A provider may take ten minutes.
        content = None if body is None else dumps(body)
        try:
            async with httpx2.AsyncClient(headers=self._headers, timeout=patience) as http:
                return await http.request(method, self._url + path, content=content, params=params)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise unreachable(self._url, error) from None


def unreachable(url: str, cause: Exception) -> OutlastError:
    return OutlastError(
        "runtime_unreachable",
        f"No Outlast runtime answers at {url} ({str(cause) or type(cause).__name__}). Start one "
        "with `outlast dev`, or set OUTLAST_URL.",
    )
