# The compiler runs natively and cross-compiles, so no platform needs an emulator.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/postern ./cmd/postern

# For postern gateway-api: docker build --target haproxy.
FROM haproxy:3.2 AS haproxy
COPY --from=build /out/postern /usr/local/bin/postern
COPY LICENSE /LICENSE
USER 65532:65532
# The base image asks for SIGUSR1, which is meant for HAProxy. Here postern gets the signal.
STOPSIGNAL SIGTERM
EXPOSE 8080
ENTRYPOINT ["postern"]
CMD ["gateway-api"]

# The last stage is the default.
FROM scratch
COPY --from=build /out/postern /usr/local/bin/postern
COPY LICENSE /LICENSE
# The public CAs, for HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# For kubectl exec ... -- postern.
ENV PATH=/usr/local/bin
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 2222 8080
ENTRYPOINT ["postern"]
CMD ["run"]
