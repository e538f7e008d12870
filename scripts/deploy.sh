#!/usr/bin/env bash
# Installs manifests/base in kubectl's current cluster: scripts/deploy.sh IMAGE NAMESPACE [COMPONENT...]
set -euo pipefail
cd "$(dirname "$0")/.."

usage="usage: $0 IMAGE NAMESPACE [COMPONENT...]"
image=${1:?$usage}
namespace=${2:?$usage}
shift 2

# The overlay is in the checkout, because kustomize accepts only relative paths.
mkdir -p bin
overlay=$(mktemp -d bin/deploy.XXXXXX)
trap 'rm -r "$overlay"' EXIT
{
  echo "namespace: '$namespace'"
  echo "resources: [../../manifests/base]"
  echo "images: [{name: postern, newName: '$image'}]"
  echo "components:"
  for component in "$@"; do
    echo "  - ../../manifests/components/$component"
  done
} >"$overlay/kustomization.yaml"
manifests=$(kubectl kustomize "$overlay")

# Someone with rights in one namespace only may be unable to read it, let alone create it.
if found=$(kubectl get namespace "$namespace" --ignore-not-found --output name 2>/dev/null) && [[ -z $found ]]; then
  kubectl create namespace "$namespace"
fi

# The API server refuses a Role with rights that its author lacks. Find that out before a pod starts without them.
roles=$(awk '/^---$/ {if (role) print text "---"; text = ""; role = 0; next}
  {text = text $0 "\n"} /^kind: (Cluster)?Role$/ {role = 1} END {if (role) print text}' <<<"$manifests")
if ! refusal=$(kubectl apply --dry-run=server --filename - <<<"$roles" 2>&1 >/dev/null); then
  echo "$refusal" >&2
  echo "Nothing was installed, as the gateway's Roles could not be applied." >&2
  if [[ $refusal == *endpointslices* ]]; then
    echo "Only imports write EndpointSlices. Add no-imports to COMPONENTS for a gateway without them," \
      "or ask a cluster admin to install it (see docs/install.md)." >&2
  fi
  exit 1
fi
kubectl apply --filename - <<<"$manifests"
