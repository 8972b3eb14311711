"""A scoring service on the loopback address. It needs Starlette and Uvicorn.

python examples/service.py model.mfit [PORT]
curl localhost:8000/score -d '{"amount": 12.5, "shop": "s1"}'
"""

import json
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import metricfit

MOST_BYTES = 64_000


async def read_row(request: Request) -> dict[str, object]:
    body = b""
    async for piece in request.stream():  # The length that a request declares may be absent, or untrue.
        if len(body := body + piece) > MOST_BYTES:
            raise HTTPException(413, f"A request may have {MOST_BYTES:,} bytes at most.")
    try:
        row = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The request is not JSON: {error}") from None
    if not isinstance(row, dict):
        raise HTTPException(400, "Send one JSON object, with a value for each column.")
    return row


def make_app(model: metricfit.Model) -> Starlette:
    columns = [name for names in model.info()["columns"].values() for name in names]
    model.score_one(dict.fromkeys(columns))  # The first call is slow, so no customer should wait for it.

    async def score(request: Request) -> JSONResponse:
        try:
            return JSONResponse(model.score_one(await read_row(request))._asdict())
        except metricfit.InputError as error:
            raise HTTPException(422, str(error)) from None

    async def health(_: Request) -> JSONResponse:
        return JSONResponse({"status": "ok", "columns": columns})

    async def refuse(_: Request, error: Exception) -> JSONResponse:
        assert isinstance(error, HTTPException)
        return JSONResponse({"error": error.detail}, error.status_code)

    routes = [Route("/score", score, methods=["POST"]), Route("/health", health)]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    port = int(sys.argv[2]) if sys.argv[2:] else 8000
    uvicorn.run(make_app(metricfit.load(sys.argv[1])), host="127.0.0.1", port=port, access_log=False)
