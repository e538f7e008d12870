VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
# Further flags for go test, such as TESTFLAGS='-run Revoking -v'.
TESTFLAGS ?=
# The benchmarks to run, as a regular expression.
BENCH ?= .
# How long make soak runs, and the seed of its faults.
DURATION ?= 10m
SEED ?= 1
# The image, in a registry of yours that the cluster can pull from: IMAGE=REGISTRY/postern:TAG.
IMAGE ?=
# The stage of the Dockerfile that make image builds: TARGET=haproxy for postern gateway-api.
TARGET ?=
PLATFORMS ?= linux/amd64,linux/arm64
# What make deploy installs, and where. COMPONENTS are names in manifests/components.
NAMESPACE ?= postern
COMPONENTS ?=
# What make dist builds, and where. On Windows only the client commands work.
DIST_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
DIST ?= dist
# The fuzz targets to run, as a regular expression, and how long each runs.
FUZZ ?= .
FUZZTIME ?= 10s
GOVULNCHECK := golang.org/x/vuln/cmd/govulncheck@v1.11.0

MODULE := github.com/postern-dev/postern
# The modules that make test runs, those with code, and all of them.
TEST_MODULES := . test/policies
CODE_MODULES := $(TEST_MODULES) test/conformance
MODULES := $(CODE_MODULES) test/tools

.PHONY: build image deploy demo docs tools unit test test-node lint bench soak conformance clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/postern ./cmd/postern
	@ln -sf postern bin/kubectl-postern && ln -sf postern bin/kubectl_complete-postern

.PHONY: dist fuzz vulncheck

dist:
	scripts/dist.sh '$(VERSION)' '$(DIST)' $(DIST_PLATFORMS)

# go test fuzzes one target at a time. It saves a failing input under the package's testdata/fuzz.
# Minimising each new input would take up most of a short run.
fuzz:
	@grep -r --include='*_fuzz_test.go' -o '^func Fuzz[A-Za-z0-9]*' internal | sort | grep -E '$(FUZZ)' | { \
		ran=; failed=; \
		while IFS=': ' read -r file _ target; do \
			ran=yes; echo "$$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x "./$${file%/*}" || failed="$$failed $$target"; \
		done; \
		test -n "$$ran" || { echo 'No fuzz target matches $(FUZZ)'; exit 1; }; \
		test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }; }

# It fetches the Go vulnerability database, and fails if it cannot.
vulncheck:
	go run $(GOVULNCHECK) ./...

need_image = $(or $(IMAGE),$(error Set IMAGE to a name in your registry, as in IMAGE=REGISTRY/postern:$(VERSION)))

# It pushes, as an image for several platforms cannot be kept in every local store.
image:
	docker buildx build --platform $(PLATFORMS) $(if $(TARGET),--target $(TARGET) )--build-arg VERSION=$(VERSION) --tag $(need_image) --push .

deploy:
	scripts/deploy.sh $(need_image) $(NAMESPACE) $(COMPONENTS)

# With STAY=1 the gateway stays up, with two users and their portals.
demo: build
	STAY='$(STAY)' scripts/demo.sh

# The command reference is generated from the commands, and a test fails if it differs.
docs:
	go test ./cmd/postern -run TestTheCommandReferenceIsCurrent -update

tools:
	scripts/tools.sh etcd kube-apiserver kubectl kustomize promtool oidc-node $(if $(filter linux,$(shell go env GOOS)),kube-proxy)

# The quick tier: the tests beside each package. With -short, those that need an outside program are skipped.
unit:
	go test -short -count=1 $(TESTFLAGS) $(filter-out $(MODULE)/test/%,$(shell go list ./...)) ./test/layout

# A tool that cannot be installed does not stop the run: the tests that need it say so and skip.
# Results are never cached, as Go cannot see that the end-to-end tests depend on the binary.
test:
	-@$(MAKE) --no-print-directory tools
	status=0; for module in $(TEST_MODULES); do go -C $$module test -race -count=1 -timeout 30m $(TESTFLAGS) ./... || status=1; done; exit $$status

# The image and the manifests on a real node, which scripts/node.sh starts. It needs root.
test-node: build
	scripts/tools.sh etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl coredns
	go test -tags node -exec '$(CURDIR)/scripts/node.sh' -count=1 -timeout 30m $(TESTFLAGS) ./test/node

# The linter's cache holds the paths of the checkout that filled it. In another checkout, the exclusions by path
# would not match them, so each checkout has a cache of its own.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint:
	@scripts/tools.sh golangci-lint
	@unformatted=$$(gofmt -l $$(go list -f '{{.Dir}}' ./...) $(filter-out .,$(CODE_MODULES))); \
		test -z "$$unformatted" || { echo "Run gofmt -w on:" $$unformatted; exit 1; }
	for module in $(CODE_MODULES); do go -C $$module vet -tags node ./... || exit; done
	for module in $(CODE_MODULES); do (cd $$module && PATH="$(CURDIR)/.tools/bin:$$PATH" golangci-lint run) || exit; done
	for module in $(MODULES); do go -C $$module mod tidy -diff || exit; done

bench: tools
	go test -run '^$$' -bench '$(BENCH)' -benchtime 200x -timeout 30m ./test/bench $(TESTFLAGS)

# Each of its waits is bounded, so it needs no timeout of its own. make test runs one round of it.
soak: tools
	go test ./test/soak -count=1 -v -timeout 0 -seed $(SEED) -duration $(DURATION) $(TESTFLAGS)

# The Gateway API's own suite. For one test: TESTFLAGS='-run-test HTTPRouteMatching'.
# The report and the logs go to bin/conformance.
conformance:
	scripts/tools.sh etcd kube-apiserver kube-controller-manager kube-proxy kubectl
	go -C test/conformance test -count=1 -timeout 30m -version '$(VERSION)' $(TESTFLAGS)

clean:
	rm -rf bin dist .tools
