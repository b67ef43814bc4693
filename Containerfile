# The holdfast image. scripts/image-archive.sh makes a like one with no container engine.
FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends rsync
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked --package holdfast-kubelet \
 && scripts/image-root.sh target/dist/holdfast /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/holdfast"]
