// Package cloudprovider is the contract between a provisioner and a cloud:
// launch, list and terminate. It knows nothing of AWS.
//
// The contract exists to keep one promise: one planned node, one instance. A
// caller of [CloudProvider.Launch] has three duties.
//
//  1. Give each new request a new, random [LaunchKey], and never change the
//     request that a key names.
//  2. After an error that is not a [*Failure], send the same request again, with
//     Resend set. The instances may exist, so launch nothing in their place.
//  3. After a final outcome, avoid each failure's [Scope] for a while, and ask for
//     the shortfall under a new key.
//
// Package provisioning does all three.
//
// # Writing a provider
//
// Implement [CloudProvider] and [instancetypes.InstanceTypeProvider], and
// [InterruptionSource] if the cloud gives notice before it takes an instance.
//
//   - Store [Owner.ID] and the request's Key, Pool, NodeClass and Notes with each
//     instance, in the call that creates it. A later process knows nothing else.
//   - Start Launch with [LaunchRequest.Validate], and count what the key has started
//     before, terminated instances too.
//   - Return a [*Failure] only when it is certain that nothing started. Remember
//     each final outcome, and repeat it when its key comes again.
//   - Have each node register with the request's Labels and Taints, and with its
//     instance's ProviderID.
//
// Package cloudprovidertest checks a provider, and has a small one as an example.
// Package awsprovider implements the contract on EC2, and package fake in memory.
package cloudprovider
