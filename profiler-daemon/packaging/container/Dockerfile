# From the root of the repository:
#
#     docker build --file profiler-daemon/packaging/container/Dockerfile --tag profilerd .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin profilerd

FROM debian:bookworm-slim
COPY --from=build /source/target/release/profilerd /usr/bin/profilerd
VOLUME /var/lib/profilerd
EXPOSE 7411
ENTRYPOINT ["profilerd"]
CMD ["run"]
