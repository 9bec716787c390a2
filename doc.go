// Package fleetpack is a library for Kubernetes node provisioning. It takes pending
// pods, works out the cheapest EC2 nodes that can run them, and launches those,
// arm64 and amd64 in one Fleet request. You embed it in your own operator.
//
// This package has no code. Values flow through the others like this:
//
//	hardware and prices ── instancetypes ──┐
//	pods, nodes and pools ─────────────────┴── packing.Pack ── Plan
//	Plan ── provisioning ── cloudprovider ── one CreateFleet for each node shape
//	             └── no capacity? mark the offering, and plan the rest again
//
// # Where to start
//
// To write an operator, add [operator] to a controller-runtime manager. Under it is
// [provisioning], which runs the whole cycle and holds no Kubernetes client: it decides,
// and a client acts. Give either [awsprovider] in production. In tests, give them
// [fake], and let [fakecluster] play the cluster.
//
// To estimate costs or to see why a pod has no node, [packing] is enough, with
// types and prices from [instancetypes]. It is pure, and needs no account.
//
// To support another cloud, implement [cloudprovider.CloudProvider] and check it
// with [cloudprovidertest].
//
// Beside these, [amis] describes how nodes boot, [manifests] reads Kubernetes and
// Karpenter YAML, [specs] has pools and classes for a custom resource, and [fakeaws] lets
// the real AWS provider and SDK run offline. Only awsprovider and fakeaws link the AWS SDK.
// Only the operator, which is a module of its own, links client-go.
//
// Nothing in this module has run against real AWS yet. The manual is in the
// repository's docs folder.
//
// [operator]: https://pkg.go.dev/github.com/fleetpack/fleetpack/provisioning/operator
// [fakecluster]: https://pkg.go.dev/github.com/fleetpack/fleetpack/fake/fakecluster
// [specs]: https://pkg.go.dev/github.com/fleetpack/fleetpack/provisioning/specs
// [provisioning]: https://pkg.go.dev/github.com/fleetpack/fleetpack/provisioning
// [awsprovider]: https://pkg.go.dev/github.com/fleetpack/fleetpack/cloudprovider/awsprovider
// [fake]: https://pkg.go.dev/github.com/fleetpack/fleetpack/fake
// [packing]: https://pkg.go.dev/github.com/fleetpack/fleetpack/packing
// [instancetypes]: https://pkg.go.dev/github.com/fleetpack/fleetpack/instancetypes
// [cloudprovider.CloudProvider]: https://pkg.go.dev/github.com/fleetpack/fleetpack/cloudprovider#CloudProvider
// [cloudprovidertest]: https://pkg.go.dev/github.com/fleetpack/fleetpack/cloudprovider/cloudprovidertest
// [amis]: https://pkg.go.dev/github.com/fleetpack/fleetpack/amis
// [manifests]: https://pkg.go.dev/github.com/fleetpack/fleetpack/provisioning/manifests
// [fakeaws]: https://pkg.go.dev/github.com/fleetpack/fleetpack/fake/fakeaws
package fleetpack

// "go get" of the module's path fetches only what this package imports. Without this import,
// a first program fails on missing go.sum entries until its author runs "go mod tidy".
import _ "github.com/fleetpack/fleetpack/fake/fakecluster" // And through it the loop, the packer and the fake cloud.
