# One image for the agent and the operator, for the architecture that builds it.
#
#   docker build --tag REPOSITORY:TAG .
#
# `make image` compiles on the host instead and supplies the result in place of the stage `build`.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package spoolship --package spoolship-operator \
        --bin spoolship --bin spoolship-operator \
    && scripts/image-rootfs.sh target/release /rootfs

FROM scratch
COPY --from=build /rootfs/ /
LABEL org.opencontainers.image.title="Spoolship" \
      org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/usr/local/bin
ENTRYPOINT ["spoolship"]
