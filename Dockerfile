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

FROM scratch
COPY --from=build /out/postern /usr/local/bin/postern
COPY LICENSE /LICENSE
# For kubectl exec ... -- postern.
ENV PATH=/usr/local/bin
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 2222 8080
ENTRYPOINT ["postern"]
CMD ["run"]
