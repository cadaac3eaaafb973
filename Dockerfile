FROM python:3.14.8-slim-trixie AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/hooklake \
    && /opt/hooklake/bin/pip install --no-cache-dir --constraint requirements.txt .

FROM python:3.14.8-slim-trixie
COPY --from=build /opt/hooklake /opt/hooklake
RUN useradd --uid 10001 --home-dir /var/lib/hooklake --create-home hooklake
USER 10001
WORKDIR /var/lib/hooklake
# Without a stated store, events would go to the container's own disk and die with it.
ENV PATH=/opt/hooklake/bin:$PATH \
    HOOKLAKE_CONFIG=/etc/hooklake/hooklake.toml \
    HOOKLAKE_REQUIRE_STORE=1
EXPOSE 8000 8001 8002
ENTRYPOINT ["hooklake"]
CMD ["serve"]
