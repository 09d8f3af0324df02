# The service with the shipped detector, without torch. The container needs no network.
# .ci/runtime runs the RUN lines, so keep each of them on one line.
FROM python:3.14-slim AS build
ENV PREFIX=/opt/mmram PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY . .
RUN python -m venv "$PREFIX/venv"
RUN "$PREFIX/venv/bin/pip" install --quiet --group serve
RUN "$PREFIX/venv/bin/pip" install --quiet --no-deps .
RUN "$PREFIX/venv/bin/mmram" export general --runtime --out "$PREFIX/general"

# Only the environment and the int8 graph are kept, not the downloaded float32 weights.
FROM python:3.14-slim
COPY --from=build /opt/mmram /opt/mmram
ENV PATH=/opt/mmram/venv/bin:$PATH XDG_CACHE_HOME=/tmp/cache
USER 65534:65534
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["mmram"]
CMD ["serve", "/opt/mmram/general", "--host", "0.0.0.0"]
