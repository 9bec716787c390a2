// Package fakeaws is an AWS account in memory: EC2, SSM, IAM, EKS, Pricing, SQS
// and zonal shift, as far as provisioning nodes needs them. It speaks their wire
// protocols, so real SDK clients, with their retries and paginators, run against
// it offline.
//
// [New] returns an account with an EKS cluster, its subnets, security group, node
// roles, images and interruption queue. [Account.Config] connects clients to it in
// process, and as an http.Handler it serves them on a loopback port too.
// [Account.Prepare] adds whatever the caller's own node classes select.
//
// It is strict. It pages, checks client tokens, chooses by allocation strategy,
// reports errors inside successful replies, and refuses what EC2 refuses. Faults
// have the names that they have in package fake:
//
//	account.NoCapacity(cloudprovider.Scope{Zone: "us-east-1b", CapacityType: instancetypes.Spot})
//	account.LoseReply(fakeaws.CreateFleet, 2)
//
// It was written from AWS's documentation and SDK, and has never been compared
// with a live account. It differs from one in these ways:
//
//   - It serves only the [Action] values listed here, and only instant fleets of
//     one capacity type. A fleet option that it does not model is an error.
//   - It checks no signature and evaluates no IAM policy: all is allowed until denied.
//   - Capacity and quotas have no end, and nothing lags or is throttled, until a
//     fault says so. Each network interface takes one address from its subnet.
//   - It knows no spare spot capacity, so price-capacity-optimized takes the
//     lowest price, and capacity-optimized a fixed but arbitrary order.
//   - One image of the wrong architecture fails a whole fleet, and a request body
//     may have 160 KiB. EC2 does not publish its own limit.
//   - A fleet that is held to one zone or type takes the first, in its strategy's order,
//     that has room for its minimum.
//   - Client tokens last for ever. Instances start and end at once, and a long
//     poll of the queue waits 100 ms at most.
package fakeaws
