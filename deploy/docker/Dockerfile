# The store, storectl and muster-run. From the root of the repository:
#
#     docker build -f deploy/docker/Dockerfile -t muster:2.0.0 .

FROM debian:trixie-slim AS build
WORKDIR /src
COPY . .
RUN ./dev package deb

FROM debian:trixie-slim
COPY --from=build /src/dist /tmp/dist
# The package makes a secret in /etc/muster, which must not go out with the image.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates /tmp/dist/muster_*.deb \
    && rm -rf /etc/muster /tmp/dist /var/lib/apt/lists/* \
    && useradd --uid 29600 --user-group --no-create-home --shell /usr/sbin/nologin muster \
    && install --directory --owner muster --group muster --mode 700 /var/lib/muster
# A number, so that Kubernetes can tell that it is not root.
USER 29600:29600
# The store will not start on these addresses until it is given --token-file or --insecure.
ENV MUSTERD_LISTEN=0.0.0.0:29600 MUSTERD_HTTP=0.0.0.0:29680
# The user has no home, so the journal goes here. Mount a volume on it.
ENV STATE_DIRECTORY=/var/lib/muster
EXPOSE 29600 29680
ENTRYPOINT ["musterd"]
