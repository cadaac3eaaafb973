"""S3, or any server that speaks it with conditional writes, as a store."""

import asyncio
import hashlib
import time
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import partial
from typing import IO, Any

import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    NoCredentialsError,
    ResponseStreamingError,
)
from botocore.handlers import add_expect_header

from hooklake.shared.config import StoreSettings
from hooklake.shared.errors import Conflict, NotFound, StoreUnavailable
from hooklake.shared.store.protocol import Entry, Versioned

PAGE = 1000
ATTEMPTS = 3
# R2 takes one write a second to a key, and answers 429 to the next.
THROTTLED_SECONDS = 1
LARGE_BYTES = 2**20
CLOCK_MAX_AGE_SECONDS = 600

CUT_SHORT = aiohttp.ClientError, IncompleteReadError, ResponseStreamingError

CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the process a role"
REMEDIES = {
    "NoSuchBucket": "create the bucket, or change store.url",
    "AccessDenied": "let these credentials get, put, list and delete under store.url",
    "InvalidAccessKeyId": CREDENTIALS,
    "SignatureDoesNotMatch": CREDENTIALS,
}


@asynccontextmanager
async def open_s3(settings: StoreSettings) -> AsyncIterator[S3Store]:
    config = AioConfig(
        connect_timeout=5,
        read_timeout=30,
        max_pool_connections=64,
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        # Many compatible servers refuse the checksum trailers that botocore adds by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        # Each body has a signed Content-MD5, so it need not be hashed a second time.
        s3={
            "addressing_style": "path" if settings.endpoint else "auto",
            "payload_signing_enabled": False,
        },
        parameter_validation=False,
    )
    session = get_session()
    # These two lines skip the parsing of unused dates, and save each PUT a round trip.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    session.unregister("before-call.s3", add_expect_header)
    session.register("before-call.s3.DeleteObjects", _add_md5)
    async with session.create_client("s3", endpoint_url=settings.endpoint, config=config) as client:
        yield S3Store(client, settings.url)


def _md5(body: bytes | IO[bytes]) -> str:
    if isinstance(body, bytes):
        return b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
    body.seek(0)
    digest = hashlib.file_digest(body, partial(hashlib.md5, usedforsecurity=False))  # type: ignore[call-overload]
    return b64encode(digest.digest()).decode()


def _add_md5(params: dict[str, Any], **_: object) -> None:
    """Older servers refuse a DeleteObjects that has only the newer checksum."""
    params["headers"]["Content-MD5"] = _md5(params["body"])


class S3Store:
    def __init__(self, client: Any, url: str) -> None:
        self._client = client
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._clock: tuple[datetime, float] | None = None

    def url(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    async def now(self) -> datetime:
        if not self._clock or time.monotonic() - self._clock[1] > CLOCK_MAX_AGE_SECONDS:
            reply = await self._call("list_objects_v2", "", Prefix=self._prefix, MaxKeys=1)
            date = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
            self._clock = date, time.monotonic()
        date, read_at = self._clock
        return date + timedelta(seconds=time.monotonic() - read_at)

    async def get(self, key: str) -> Versioned:
        return await self._get(key)

    async def read(self, key: str, offset: int, size: int) -> bytes:
        if not size:
            return b""
        return (await self._get(key, Range=f"bytes={offset}-{offset + size - 1}")).body

    async def list(
        self, prefix: str, *, after: str = "", limit: int | None = None
    ) -> AsyncGenerator[Entry]:
        position = {"StartAfter": self._prefix + after} if after else {}
        while limit is None or limit > 0:
            wanted = {"Prefix": self._prefix + prefix, "MaxKeys": min(limit or PAGE, PAGE)}
            page = await self._call("list_objects_v2", prefix, **wanted, **position)
            found = [item for item in page.get("Contents", ()) if not item["Key"].endswith("/")]
            for item in found:
                yield Entry(item["Key"].removeprefix(self._prefix), item["Size"])
            if not page["IsTruncated"]:
                return
            position = {"ContinuationToken": page["NextContinuationToken"]}
            limit = limit and limit - len(found)

    async def put(self, key: str, body: bytes | IO[bytes]) -> None:
        await self._put(key, body)

    async def swap(self, key: str, body: bytes, *, expected: str | None) -> str:
        condition = {"IfMatch": expected} if expected else {"IfNoneMatch": "*"}
        try:
            return await self._put(key, body, **condition)
        except Conflict, NotFound:
            # botocore sends a PUT again when its reply is lost, and that one meets the first.
            with suppress(NotFound):
                if (current := await self.get(key)).body == body:
                    return current.etag
            raise Conflict(f"{self.url(key)} was written by another process") from None

    async def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), PAGE):
            objects = [{"Key": self._prefix + key} for key in keys[start : start + PAGE]]
            wanted = {"Objects": objects, "Quiet": True}
            reply = await self._call("delete_objects", keys[start], Delete=wanted)
            if errors := reply.get("Errors"):
                raise StoreUnavailable(f"cannot delete {errors[0]['Key']}: {errors[0]['Code']}")

    async def keeps_versions(self) -> bool:
        return "Status" in await self._call("get_bucket_versioning", "")

    async def _get(self, key: str, **options: str) -> Versioned:
        reply = await self._call("get_object", key, Key=self._prefix + key, **options)
        return Versioned(reply["Body"], reply["ETag"])

    async def _put(self, key: str, body: bytes | IO[bytes], **options: object) -> str:
        """A bucket with Object Lock takes no write without a checksum."""
        is_small = isinstance(body, bytes) and len(body) < LARGE_BYTES
        md5 = _md5(body) if is_small else await asyncio.to_thread(_md5, body)
        options |= {"Key": self._prefix + key, "Body": body, "ContentMD5": md5}
        return str((await self._call("put_object", key, **options))["ETag"])

    async def _call(self, operation: str, key: str, **options: Any) -> Any:
        """botocore repeats a request that fails, but not one that is throttled or cut short."""
        with self._translating(key):
            for _ in range(ATTEMPTS - 1):
                try:
                    return await self._attempt(operation, options)
                except CUT_SHORT:
                    continue
                except ClientError as error:
                    if error.response["ResponseMetadata"].get("HTTPStatusCode") != 429:
                        raise
                    await asyncio.sleep(THROTTLED_SECONDS)
            return await self._attempt(operation, options)

    async def _attempt(self, operation: str, options: dict[str, Any]) -> Any:
        if not isinstance(body := options.get("Body", b""), bytes):
            body.seek(0)
        reply = await getattr(self._client, operation)(Bucket=self._bucket, **options)
        if "Body" in reply:
            async with reply["Body"] as stream:
                reply["Body"] = await stream.read()
        return reply

    @contextmanager
    def _translating(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = error.response["Error"].get("Code")
            if code == "NoSuchKey":
                raise NotFound(f"{self.url(key)} does not exist") from None
            if code == "InvalidRange":
                raise NotFound(f"{self.url(key)} is cut short") from None
            if code in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise Conflict(self.url(key)) from None
            remedy = f": {REMEDIES[code]}" if code in REMEDIES else ""
            raise StoreUnavailable(f"S3 answered {code} for {self.url(key)}{remedy}") from error
        except NoCredentialsError as error:
            raise StoreUnavailable(f"no credentials for S3: {CREDENTIALS}") from error
        except (BotoCoreError, aiohttp.ClientError, TimeoutError) as error:
            raise StoreUnavailable(
                f"no answer for {self.url(key)} ({type(error).__name__}): "
                "check store.endpoint and that the server is up"
            ) from error
