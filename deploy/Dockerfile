# From the project's root: docker build -f deploy/Dockerfile -t spanbrake .
FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv --without-pip /opt/spanbrake
RUN python -m pip --python /opt/spanbrake/bin/python install --no-cache-dir /src

FROM python:3.13-slim
COPY --from=build /opt/spanbrake /opt/spanbrake
RUN install -d -m 700 -o 10001 -g 10001 /var/lib/spanbrake
USER 10001:10001
# These addresses are off loopback, so the sidecar will not start without SPANBRAKE_TOKEN.
ENV PATH=/opt/spanbrake/bin:$PATH \
    XDG_STATE_HOME=/var/lib/spanbrake \
    SPANBRAKE_GRPC=0.0.0.0:4317 \
    SPANBRAKE_HTTP=0.0.0.0:4318 \
    SPANBRAKE_METRICS=0.0.0.0:9464
# The queue, the journal and the default ledger are all under XDG_STATE_HOME.
VOLUME /var/lib/spanbrake
EXPOSE 4317 4318 9464
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f\"http://127.0.0.1:{os.environ['SPANBRAKE_METRICS'].rpartition(':')[2]}/healthz\")"]
ENTRYPOINT ["spanbrake"]
CMD ["serve"]
