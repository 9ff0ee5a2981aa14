# The gate and the verifier. Its context is an unpacked release archive:
#   docker build -t world -f share/doc/world/packaging/Dockerfile .
# To attest, set BASE to an image that holds your project's toolchain.
ARG BASE=debian:stable-slim
FROM $BASE

RUN command -v git || { apt-get update && apt-get install -y --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists; }
RUN mkdir -p -m 1777 /var/lib/world
COPY bin/world /usr/local/bin/world

# An overlay cannot keep its changes on the container's own overlay, so World's state is in a volume.
VOLUME /var/lib/world
ENV HOME=/var/lib/world/home WORLD_HOME=/var/lib/world/state
USER 65532:65532
WORKDIR /project
ENTRYPOINT ["world"]
CMD ["--help"]
